//! Edits and restarts that must lose, double and miscount nothing.
