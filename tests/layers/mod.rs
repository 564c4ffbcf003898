//! Convolution, pooling, normalisation and gather where the properties do not go: memory limits that are enforced,
//! the sizes of real models, and misuse.

mod cuts;
mod memory;
mod misuse;
