//! Optional names hide no trouble, and cause none.
