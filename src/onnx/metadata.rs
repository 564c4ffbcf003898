//! What exporters and users write beside a node or a value.

use prost::Message;

use super::proto::{NodeProto, Property};
use crate::error::{Error, Result};

const SCOPES: &str = "pkg.torch.onnx.name_scopes";
const CHIP: &str = "tilewright.chip";
const SEGMENT: &str = "tilewright.recompute";

impl NodeProto {
    fn property(&self, key: &str) -> Option<String> {
        let mut properties =
            self.metadata_props.iter().filter_map(|bytes| Property::decode(bytes.clone()).ok());
        Some(String::from_utf8_lossy(&properties.find(|property| property.key == key)?.value).into_owned())
    }

    /// The path of the module that the node was traced from. The scopes end with that path and the traced call.
    pub fn module(&self) -> Option<String> {
        python_strings(&self.property(SCOPES)?)?.into_iter().nth_back(1).filter(|path| !path.is_empty())
    }

    /// The chip that it is marked for, and the segment that it is to be recomputed in.
    pub fn marks(&self) -> Result<[Option<u32>; 2]> {
        let number = |key: &str| {
            let parsed = self.property(key).map(|text| text.trim().parse()).transpose();
            parsed.map_err(|_| {
                Error::invalid(self.describe(), format!("its {key} must be a whole number from 0"))
            })
        };
        Ok([number(CHIP)?, number(SEGMENT)?])
    }
}

/// The strings of a list as Python prints it, such as `['a', "b's"]`.
pub(super) fn python_strings(text: &str) -> Option<Vec<String>> {
    let (mut rest, mut strings) = (text.trim().strip_prefix('[')?.strip_suffix(']')?.trim(), Vec::new());
    while !rest.is_empty() {
        let (mut chars, mut string) = (rest.chars(), String::new());
        let quote = chars.next().filter(|quote| matches!(quote, '\'' | '"'))?;
        loop {
            match chars.next()? {
                '\\' => string.push(chars.next()?),
                end if end == quote => break,
                other => string.push(other),
            }
        }
        strings.push(string);
        rest = if chars.as_str().is_empty() { "" } else { chars.as_str().strip_prefix(',')?.trim_start() };
    }
    Some(strings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_python_prints_them() {
        assert_eq!(python_strings("[]").unwrap(), [""; 0]);
        let awkward = r#"['a.b', "it's", 'x, y]', 'q\'"\\']"#;
        assert_eq!(python_strings(awkward).unwrap(), ["a.b", "it's", "x, y]", r#"q'"\"#]);
        for damaged in ["", "a", "[a]", "['a]", "['a' 'b']", "['a\\]"] {
            assert_eq!(python_strings(damaged), None, "{damaged}");
        }
    }
}
