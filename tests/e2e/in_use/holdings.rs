//! What each target holds decides its health, whatever delays its delivery.
