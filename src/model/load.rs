//! What a CA's answers tell about its load.
