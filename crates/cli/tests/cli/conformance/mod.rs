//! PostgreSQL databases with encodings and settings other than the defaults.

mod encodings;
mod routines;
mod timeouts;
mod unusual_database;

/// Has characters outside every server encoding but UTF8, and text that resembles an escape.
const UNSTORABLE: &str = "é€日😀{U+20AC}";
