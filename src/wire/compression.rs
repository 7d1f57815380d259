//! The four codecs of a record batch.

use std::borrow::Cow;
use std::io::{Read, Write};

use ruzstd::decoding::StreamingDecoder;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use super::Malformed;

const DAMAGED: Malformed = Malformed("it does not decompress");
pub(crate) const TOO_LARGE: Malformed = Malformed("it decompresses to more than can be held");

/// Java's snappy stream: this, two version numbers, and then blocks with their lengths.
const SNAPPY_STREAM: &[u8] = b"\x82SNAPPY\0";

/// `codec` is the number in the batch's attributes. The result has at most `most` bytes.
pub(super) fn decompress(
    codec: i16,
    bytes: &[u8],
    most: usize,
) -> Result<Cow<'_, [u8]>, Malformed> {
    Ok(Cow::Owned(match codec {
        0 => return Ok(Cow::Borrowed(bytes)),
        1 => read_all(flate2::bufread::MultiGzDecoder::new(bytes), most)?,
        2 => snappy(bytes, most)?,
        3 => read_all(lz4_flex::frame::FrameDecoder::new(bytes), most)?,
        4 => zstd(bytes, most)?,
        _ => return Err(Malformed("its compression is of an unknown kind")),
    }))
}

/// Each codec is at its fastest, since it holds the thread. `None` if the bytes stay as they are.
pub(super) fn compress(codec: i16, plain: &[u8]) -> Option<Vec<u8>> {
    match codec {
        1 => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(plain).and_then(|()| gzip.finish()).ok()
        }
        2 => snap::raw::Encoder::new().compress_vec(plain).ok(),
        3 => {
            let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
            lz4.write_all(plain).ok().and_then(|()| lz4.finish().ok())
        }
        4 => Some(compress_to_vec(plain, CompressionLevel::Fastest)),
        _ => None,
    }
}

fn read_all(decoder: impl Read, most: usize) -> Result<Vec<u8>, Malformed> {
    let mut plain = Vec::new();
    decoder.take(most as u64 + 1).read_to_end(&mut plain).map_err(|_| DAMAGED)?;
    if plain.len() > most { Err(TOO_LARGE) } else { Ok(plain) }
}

fn zstd(mut frames: &[u8], most: usize) -> Result<Vec<u8>, Malformed> {
    let mut plain = Vec::new();
    while !frames.is_empty() {
        // The decoder fills its window before it gives anything.
        let window = most.saturating_mul(2).max(8 << 20) as u64;
        let frame =
            StreamingDecoder::new_with_max_window_size(&mut frames, window).map_err(|_| DAMAGED)?;
        plain.extend(read_all(frame, most - plain.len())?);
    }
    Ok(plain)
}

fn snappy(bytes: &[u8], most: usize) -> Result<Vec<u8>, Malformed> {
    let Some(stream) = bytes.strip_prefix(SNAPPY_STREAM) else { return snappy_block(bytes, most) };
    let (mut blocks, mut plain) = (stream.get(8..).ok_or(DAMAGED)?, Vec::new());
    while let Some((length, mut rest)) = blocks.split_first_chunk() {
        let block = rest.split_off(..u32::from_be_bytes(*length) as usize).ok_or(DAMAGED)?;
        plain.extend(snappy_block(block, most - plain.len())?);
        blocks = rest;
    }
    Ok(plain)
}

fn snappy_block(block: &[u8], most: usize) -> Result<Vec<u8>, Malformed> {
    // This much is reserved on the block's word, and none expands more than 22 times.
    let claimed = snap::raw::decompress_len(block).ok().filter(|&it| it / 22 <= block.len());
    if claimed.ok_or(DAMAGED)? > most {
        return Err(TOO_LARGE);
    }
    snap::raw::Decoder::new().decompress_vec(block).map_err(|_| DAMAGED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_compressed_decompresses_to_the_same_however_it_repeats() {
        let mut random = fastrand::Rng::with_seed(7);
        for (length, kinds) in [(1, 1), (70, 3), (5_000, 255), (140_000, 1), (140_000, 9)] {
            let plain = Vec::from_iter((0..length).map(|_| random.u8(..kinds)));
            for codec in 1..=4 {
                let packed = compress(codec, &plain).unwrap();
                assert!(decompress(codec, &packed, length).is_ok_and(|it| it == plain), "{codec}");
            }
        }
    }

    #[test]
    fn each_codec_stops_at_the_limit_and_notices_damage() {
        let plain = vec![7; 10_000];
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        gzip.write_all(&plain).and(lz4.write_all(&plain)).unwrap();
        let block = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
        let stream = [SNAPPY_STREAM, &[0; 8], &(block.len() as u32).to_be_bytes(), &block].concat();
        let level = ruzstd::encoding::CompressionLevel::Fastest;
        let zstd = ruzstd::encoding::compress_to_vec(&plain[..], level);
        let (gzip, lz4) = (gzip.finish().unwrap(), lz4.finish().unwrap());
        for (codec, packed) in [(1, gzip), (2, block), (2, stream), (3, lz4), (4, zstd)] {
            assert_eq!(decompress(codec, &packed, 10_000).as_deref(), Ok(&plain[..]), "{codec}");
            assert_eq!(decompress(codec, &packed, 9_999), Err(TOO_LARGE), "{codec}");
            assert!(decompress(codec, &packed[..packed.len() / 2], 10_000).is_err(), "{codec}");
        }
    }
}
