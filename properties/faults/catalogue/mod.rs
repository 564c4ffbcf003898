//! The planted faults. Each minimal case was reasoned out and committed before its fault first ran, and stays as it
//! was written even if it turned out wrong.

mod chips;
mod composed;
mod device;
mod files;
mod formats;
mod kernels;
mod layers;
mod models;
mod rare;
mod thresholds;

pub struct Fault {
    pub name: &'static str,
    /// The property that must catch it, and whose case is shrunk. Any others only show that they can fail.
    pub properties: &'static [&'static str],
    /// The [dimensions](crate::size) of the smallest failing case. One that is not named is 1.
    pub minimal: &'static [(&'static str, u64)],
    /// The file to patch, from the workspace's root.
    pub file: &'static str,
    pub edits: &'static [Edit],
}

/// Text that occurs once in the file, and what takes its place. There, `$found` stands for that text and `$on` for
/// whether the fault is switched on.
pub type Edit = (&'static str, &'static str);

pub fn all() -> impl Iterator<Item = &'static Fault> {
    [
        kernels::FAULTS,
        layers::FAULTS,
        device::FAULTS,
        models::FAULTS,
        thresholds::FAULTS,
        files::FAULTS,
        rare::FAULTS,
        formats::FAULTS,
        composed::FAULTS,
        chips::FAULTS,
    ]
    .into_iter()
    .flatten()
}

impl Fault {
    /// The module of `src/` that it lies in.
    pub fn module(&self) -> &str {
        self.file.split('/').nth(1).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_has_its_own_name_and_registered_properties() {
        let registered = tilewright_properties::all();
        for fault in all() {
            assert_eq!(all().filter(|other| other.name == fault.name).count(), 1, "{}", fault.name);
            for name in fault.properties {
                assert!(registered.iter().any(|property| property.name() == *name), "{name}");
            }
        }
    }
}
