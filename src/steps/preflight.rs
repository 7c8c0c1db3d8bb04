//! Running the early-warning checks for one certificate, and storing what they find.
