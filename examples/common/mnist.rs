//! Reads MNIST from IDX files, gzipped or not.

use std::io::Read;
use std::path::{Path, PathBuf};

pub const SIDE: usize = 28;
pub const PIXELS: usize = SIDE * SIDE;
pub const CLASSES: usize = 10;

/// The most bytes of data in one file; MNIST's largest has 47 million.
const MAX_BYTES: u64 = 1 << 30;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// IDX's code for unsigned bytes.
const BYTE_TYPE: u8 = 8;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct DataError {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("no such file, with or without .gz")]
    Missing,
    #[error("it cannot be read to its end: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("it is not an IDX file of bytes with {0} axes")]
    Foreign(usize),
    #[error("its items have shape {0:?}, where MNIST's are 28 by 28")]
    ItemShape(Vec<u32>),
    #[error("its header promises {0} bytes of data, above the limit of {MAX_BYTES}")]
    TooLarge(u64),
    #[error("it is truncated: its header promises {promised} bytes of data, but it holds {found}")]
    Truncated { promised: u64, found: usize },
    #[error("it goes on after the {0} bytes of data that its header promises")]
    Overlong(u64),
    #[error("it has {labels} labels for {images} images")]
    Counts { images: usize, labels: usize },
    #[error("label {label} of image {index} is not a digit")]
    Label { index: usize, label: u8 },
}

/// Images as rows of [`PIXELS`] values in [0, 1), and their labels.
pub struct Digits {
    pub images: Vec<f32>,
    pub labels: Vec<u32>,
}

/// The slice of MNIST that ships with the examples.
pub fn shipped_slice() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/data")
}

impl Digits {
    /// Reads the set called `train` or `t10k` from a folder, and keeps this percentage of it.
    pub fn read(folder: &Path, set: &str, percent: f64) -> Result<Self, DataError> {
        let (_, pixels) = read_file(folder, &format!("{set}-images"), &[SIDE as u32; 2])?;
        let (path, labels) = read_file(folder, &format!("{set}-labels"), &[])?;
        if labels.len() * PIXELS != pixels.len() {
            return Err(DataError {
                path,
                cause: Cause::Counts { images: pixels.len() / PIXELS, labels: labels.len() },
            });
        }
        if let Some(index) = labels.iter().position(|&label| usize::from(label) >= CLASSES) {
            return Err(DataError { path, cause: Cause::Label { index, label: labels[index] } });
        }
        let kept = (labels.len() as f64 * percent / 100.0).ceil() as usize;
        Ok(Self {
            images: pixels.iter().take(kept * PIXELS).map(|&pixel| f32::from(pixel) / 256.0).collect(),
            labels: labels.into_iter().take(kept).map(u32::from).collect(),
        })
    }
}

/// Finds a file under any of the names that MNIST's mirrors use, and gives its path and data.
fn read_file(folder: &Path, stem: &str, item: &[u32]) -> Result<(PathBuf, Vec<u8>), DataError> {
    let rank = item.len() + 1;
    let names = [("-", ""), ("-", ".gz"), (".", ""), (".", ".gz")];
    let paths = names.map(|(joint, suffix)| folder.join(format!("{stem}{joint}idx{rank}-ubyte{suffix}")));
    let Some(path) = paths.iter().find(|path| path.is_file()).cloned() else {
        return Err(DataError { path: paths[0].clone(), cause: Cause::Missing });
    };
    match read_idx(&path, item) {
        Ok(data) => Ok((path, data)),
        Err(cause) => Err(DataError { path, cause }),
    }
}

fn read_idx(path: &Path, item: &[u32]) -> Result<Vec<u8>, Cause> {
    use std::io::BufRead;
    let mut file = std::io::BufReader::new(std::fs::File::open(path)?);
    // Browsers unpack a download and keep its name, so the content decides.
    let mut reader: Box<dyn Read> = match file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        true => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        false => Box::new(file),
    };
    let mut word = || {
        let mut bytes = [0; 4];
        reader.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
    };
    let rank = item.len() + 1;
    if word()?.to_be_bytes() != [0, 0, BYTE_TYPE, rank as u8] {
        return Err(Cause::Foreign(rank));
    }
    let shape = (0..rank).map(|_| word()).collect::<Result<Vec<_>, _>>()?;
    if shape[1..] != *item {
        return Err(Cause::ItemShape(shape[1..].to_vec()));
    }
    let promised = shape.iter().map(|&len| u64::from(len)).product();
    if promised > MAX_BYTES {
        return Err(Cause::TooLarge(promised));
    }
    let mut data = Vec::new();
    reader.take(promised + 1).read_to_end(&mut data)?;
    match (data.len() as u64).cmp(&promised) {
        std::cmp::Ordering::Less => Err(Cause::Truncated { promised, found: data.len() }),
        std::cmp::Ordering::Greater => Err(Cause::Overlong(promised)),
        std::cmp::Ordering::Equal => Ok(data),
    }
}
