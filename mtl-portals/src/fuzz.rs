//! Gives the parsers bytes that `mangle` may have changed. It returns whether all was taken.

use mtl_core::MatchBits;

use crate::interface::{Portal, Process, Put};
use crate::wire::{Address, Form, Notice, SendId};

/// An address, a message's header and a notice. What is taken must be written the same way again.
pub fn wire(mangle: &mut dyn FnMut(&mut Vec<u8>)) -> bool {
    let from = Process { nid: 1, pid: 2 };
    let mut address =
        bytemuck::bytes_of(&Address::new(from, [Portal(0), Portal(1)], 3, 4)).to_vec();
    mangle(&mut address);
    let parsed = Address::parse(&address).inspect(|it| assert_eq!(bytemuck::bytes_of(it), address));

    let (bits, header) = Form::Short(Some(SendId(5))).encode(MatchBits::default(), 6, false);
    let mut words =
        bytemuck::bytes_of(&[bits, header, 6, Notice::Declined(SendId(7)).encode()]).to_vec();
    mangle(&mut words);
    words.resize(32, 0);
    let [bits, header, len, notice] = bytemuck::pod_read_unaligned(&words);
    let decode = |bits, header| {
        Form::decode(&Put { from, bits, header, len: len as usize, start: 0, failed: false })
    };
    let form = decode(bits, header).inspect(|&(form, len)| {
        let (bits, header) = form.encode(MatchBits::from_wire(bits), len, false);
        assert_eq!(decode(bits, header), Some((form, len)));
    });
    let notice =
        Notice::decode(notice).inspect(|&it| assert_eq!(Notice::decode(it.encode()), Some(it)));
    parsed.is_ok() && form.is_some() && notice.is_some()
}
