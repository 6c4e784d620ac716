//! SQL gives the right rows, or is refused.
