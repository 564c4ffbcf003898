//! The command line's tests. They are one binary, which builds faster than many.

mod compare;
mod models;
mod outline;
mod verify;
