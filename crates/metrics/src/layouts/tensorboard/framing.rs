//! TFRecord framing. A record is the data's length, a checksum of that length, the data, and a
//! checksum of the data.

/// The length and its checksum.
pub const HEADER_BYTES: usize = 12;
pub const CHECKSUM_BYTES: usize = 4;

/// The length of the data that follows `header`, if the header's checksum holds.
pub fn data_length(header: &[u8; HEADER_BYTES]) -> Option<u64> {
    let length = checked(header)?.try_into().ok()?;
    Some(u64::from_le_bytes(length))
}

/// The bytes before a trailing checksum, if that checksum holds.
pub fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (data, stored) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    (masked_checksum(data) == u32::from_le_bytes(*stored)).then_some(data)
}

/// CRC-32C, scrambled as the format prescribes.
pub fn masked_checksum(data: &[u8]) -> u32 {
    crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8)
}
