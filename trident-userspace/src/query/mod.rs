//! SQL over stored counts and derived metrics.
