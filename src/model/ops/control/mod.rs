//! Branches and loops. Each holds what it runs as a [`Body`], which is a small model of its own.

mod body;
mod branch;
mod carried;
mod scan;
mod until;

pub use body::Body;
pub use branch::If;
pub use scan::Scan;
pub use until::While;
