//! Other tools' output, as records.
