//! Spatial axes of which one is long in some respect.

use super::Spatial;
use crate::large::Turn;

/// What is long about a case of windows.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::kernels) enum Long {
    /// One of the sizes beside the spatial axes.
    Other(usize),
    Windows,
    Taps,
    /// The stride, the dilation and the padding.
    Distances,
}

impl Spatial {
    /// Adjacent taps at every position.
    pub(in crate::kernels) fn dense(windows: usize, size: usize) -> Self {
        Self { len: windows + size - 1, size, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 }
    }

    /// The same stride and padding, with so many taps over little more than they span of inputs that stand `spacing` apart.
    pub(in crate::kernels) fn widened(self, size: usize, spacing: usize) -> Self {
        let dilation = self.dilation.min(2);
        Self { len: (size * dilation + 3).div_ceil(spacing), size, dilation, ..self }
    }
}

impl Long {
    pub fn stretch(self, axes: &mut Vec<Spatial>, others: &mut [usize], turn: Turn) {
        // Short axes beside the long one would multiply the work, so they are only there to change its place.
        let (own, len, place) = (axes[0], turn.len, turn.pick(&[0, 1, 2]) % axes.len());
        axes.fill(Spatial::dense(1, 1));
        turn.thin(others);
        axes[place] = match self {
            Self::Other(size) => {
                turn.along(size, others);
                if turn.is_huge() { Spatial::dense(1, 1) } else { Spatial::dense(2, 2) }
            }
            Self::Windows if turn.is_huge() => Spatial::dense(len, 2),
            Self::Windows => Spatial { len: len + (own.size - 1) * own.dilation, ..own },
            Self::Taps => Spatial { pad_before: own.pad_before % 2, ..Spatial::dense(2, len) },
            Self::Distances => Spatial {
                len: len + 3,
                size: 2,
                stride: len,
                dilation: len + 1,
                pad_before: len,
                pad_after: 0,
            },
        };
        axes.truncate(place + 2);
    }
}
