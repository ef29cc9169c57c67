//! The confined side, and the only code that looks inside an upload.

use serde::{Deserialize, Serialize};

#[difc_guest::service]
pub trait Decoder {
    fn describe(&mut self, file: &[u8]) -> Result<Description, String>;
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    width: u32,
    height: u32,
    /// The mean of red, green and blue.
    colour: [u64; 3],
}

struct Images;

impl Decoder for Images {
    fn describe(&mut self, file: &[u8]) -> Result<Description, String> {
        let image = image::load_from_memory(file)
            .map_err(|error| error.to_string())?
            .into_rgb8();
        let (width, height) = image.dimensions();
        let mean = |channel: usize| {
            let sum: u64 = image.pixels().map(|pixel| u64::from(pixel[channel])).sum();
            sum / (u64::from(width) * u64::from(height)).max(1)
        };
        Ok(Description {
            width,
            height,
            colour: [0, 1, 2].map(mean),
        })
    }
}

pub fn serve() -> difc_guest::Result<()> {
    difc_guest::serve(DecoderServer(Images))
}
