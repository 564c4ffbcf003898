//! The properties as tests, and the tests of the suite itself. They are one binary, which builds faster than many.

mod bounds_bite;
mod casts;
mod compare;
mod faulty_kernels;
mod hangs;
mod harness;
mod holds;
mod host_lstm;
mod lstm_faults;
mod onnx_cases;
mod random_models;
mod reference;
mod regressions;
mod replay;
mod runtimes;
mod severity;
mod thresholds;
