//! A graph compiler and simulator for a tile-based accelerator.
