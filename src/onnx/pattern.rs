//! Choosing nodes and initializers by name.

use wildmatch::WildMatch;

/// A name in which `*` stands for any text and `?` for one character. It matches a path if it matches a run of its
/// whole parts, which `.` and `/` separate. So `block.1` matches `encoder.block.1.norm`, but not `encoder.block.10`.
pub(super) struct Pattern(WildMatch);

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self(WildMatch::new(&format!("*.{}.*", dotted(text).trim_matches('.'))))
    }

    pub fn matches(&self, path: &str) -> bool {
        self.0.matches(&format!(".{}.", dotted(path)))
    }
}

fn dotted(path: &str) -> String {
    path.replace('/', ".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_parts() {
        for (pattern, path, matches) in [
            ("block.1", "model.block.1.norm", true),
            ("block.1", "model.block.10.norm", false),
            ("lock.1", "model.block.1", false),
            ("block.1.*", "block.1.norm", true),
            ("*.norm", "block.1.norm", true),
            ("*norm*", "block.1.layer_norm_2", true),
            ("block.?.norm", "/block.7/norm/Pow", true),
            ("/block.7/*", "/block.7/norm/Pow", true),
            ("node_Mat*", "node_MatMul_3", true),
            ("w[0]", "w[0]", true),
            ("*", "anything", true),
        ] {
            assert_eq!(Pattern::new(pattern).matches(path), matches, "{pattern} on {path}");
        }
    }
}
