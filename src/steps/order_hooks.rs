//! `before_order` and `after_order`: commands that always run around an order's challenges.
