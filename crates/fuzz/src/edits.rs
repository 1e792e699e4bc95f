//! Reads the fuzzer's input as edits.

pub struct Edits<'a>(pub &'a [u8]);

impl Edits<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// Makes up to three edits, and returns whether there were any.
    pub fn apply(&mut self, bytes: &mut Vec<u8>) -> bool {
        let count = self.byte() % 4;
        for _ in 0..count {
            let (kind, at) = (self.byte(), usize::from(self.byte()) % (bytes.len() + 1));
            let (len, end) = (usize::from(kind / 8 % 8) + 1, bytes.len());
            let range = at..end.min(at + len);
            match kind % 8 {
                0 | 1 => bytes[range].fill_with(|| self.byte()),
                2 => bytes[range].fill(0xff),
                3 => bytes[range].fill(0),
                4 => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << (len - 1)),
                5 => _ = bytes.splice(at..at, (0..len).map(|_| self.byte())),
                6 => _ = bytes.drain(range),
                _ => bytes.truncate(at),
            }
        }
        count > 0
    }
}
