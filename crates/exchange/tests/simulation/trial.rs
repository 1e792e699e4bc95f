//! One exchange on every rank, beside what a serial program would compute.

use std::collections::HashSet;
use std::task::Poll;

use datatype::reduce::Reducer;
use matchwire_exchange::{Call, Device, Exchanger, List, Map, Result, Transform};

use crate::lists::{Dice, Lists, winners};
use crate::world::{Rank, World};

/// A field in a device's memory.
pub enum Field {
    Host(Vec<u8>),
    #[cfg(feature = "cuda")]
    Gpu(crate::gpu::Field),
}

impl Field {
    fn new(device: &Device, bytes: &[u8]) -> Self {
        match device {
            #[cfg(feature = "cuda")]
            Device::Cuda(cuda) => Self::Gpu(crate::gpu::Field::new(cuda, bytes)),
            _ => Self::Host(bytes.into()),
        }
    }

    fn memory(&mut self) -> *mut [u8] {
        match self {
            Self::Host(bytes) => &raw mut bytes[..],
            #[cfg(feature = "cuda")]
            Self::Gpu(field) => field.memory(),
        }
    }

    fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Host(bytes) => bytes.clone(),
            #[cfg(feature = "cuda")]
            Self::Gpu(field) => field.bytes(),
        }
    }
}

/// What all ranks agree on.
pub struct Trial<'a> {
    pub lists: &'a Lists,
    pub element: usize,
    pub levels: usize,
    pub fields: usize,
    pub reducer: Option<&'a Reducer>,
    /// Whether ranks may choose transforms.
    pub transforms: bool,
    /// Gives so many bytes of values.
    pub values: fn(&mut Dice, usize) -> Vec<u8>,
}

/// One rank's part in a trial. Its pairs are by list.
struct Player {
    offsets: [Vec<usize>; 2],
    transform: Option<Transform>,
    lends: bool,
    expected: [Vec<Vec<u8>>; 2],
    fields: [Vec<Field>; 2],
    has_begun: bool,
}

/// Offsets for `len` positions. Only held ones may repeat.
fn offsets(list: List, len: usize, levels: usize, dice: &mut Dice) -> Option<Vec<usize>> {
    let all = len * levels;
    let mut offsets: Vec<_> = match dice.below(8) {
        0 => (0..all).map(|at| 5 + at + at / 23 * 2).collect(),
        1 => (0..all).map(|at| at % len * levels + at / len).collect(),
        2 => (0..all).rev().map(|at| 2 * at).collect(),
        3 if list == List::Held => (0..all).map(|at| at % 7).collect(),
        _ => return None,
    };
    if dice.below(3) == 0 {
        dice.shuffle(&mut offsets);
    }
    Some(offsets)
}

impl Trial<'_> {
    pub fn exchangers(&self, maps: &[Map], devices: &[Device]) -> Vec<Exchanger> {
        let exchanger = |(map, device): (&Map, &Device)| {
            Exchanger::new(&map.with_levels(self.levels).unwrap(), self.element, device.clone())
        };
        maps.iter().zip(devices).map(exchanger).collect::<Result<_>>().unwrap()
    }

    /// Checks the data of each rank that succeeds, and returns the survivors' results.
    pub fn play(
        &self,
        world: &mut World,
        exchangers: &mut [Exchanger],
        devices: &[Device],
    ) -> Vec<Result<()>> {
        let enter = |(exchanger, device)| self.enter(exchanger, device, &mut world.dice);
        let mut players: Vec<_> = exchangers.iter_mut().zip(devices).map(enter).collect();
        let (partners, sent) = (self.predict(&mut players), world.messages_sent());

        let results = world.run(|at, rank| self.step(&mut players[at], &mut exchangers[at], rank));
        for (rank, player) in
            players.iter().enumerate().filter(|&(at, _)| results[at] == Some(Ok(())))
        {
            let outputs = usize::from(self.reducer.is_none());
            let found: Vec<_> = player.fields[outputs].iter().map(Field::bytes).collect();
            assert!(found == player.expected[outputs], "rank {rank} has wrong values");
        }
        if results.iter().all(|result| *result == Some(Ok(()))) {
            let messages = world.messages_sent().iter().sum::<u64>() - sent.iter().sum::<u64>();
            assert_eq!(messages, partners as u64, "one message goes to each partner");
        }
        results.into_iter().flatten().collect()
    }

    fn enter(&self, exchanger: &mut Exchanger, device: &Device, dice: &mut Dice) -> Player {
        let lens = [List::Held, List::Wanted].map(|list| (list, exchanger.map().field_len(list)));
        let [held, wanted] = lens.map(|(list, all)| {
            offsets(list, all / self.levels.max(1), self.levels, dice).filter(|_| self.transforms)
        });
        let transform = held
            .as_ref()
            .or(wanted.as_ref())
            .map(|_| exchanger.transform(held.as_deref(), wanted.as_deref()).unwrap());
        let offsets = [(held, lens[0].1), (wanted, lens[1].1)]
            .map(|(given, all)| given.unwrap_or_else(|| (0..all).collect()));
        let expected = offsets.each_ref().map(|offsets: &Vec<usize>| {
            let len = offsets.iter().max().map_or(0, |most| most + 1);
            let field = |_| {
                let len = (len + dice.below(2)) * self.element;
                (self.values)(dice, len)
            };
            (0..self.fields).map(field).collect::<Vec<_>>()
        });
        let fields = expected
            .each_ref()
            .map(|all| all.iter().map(|bytes| Field::new(device, bytes)).collect());
        Player { offsets, transform, lends: dice.below(3) > 0, expected, fields, has_begun: false }
    }

    /// Makes the exchange one value at a time. Returns how many pairs of ranks it connects.
    fn predict(&self, players: &mut [Player]) -> usize {
        let (winners, mut pairs) = (winners(self.lists), HashSet::new());
        for (wanter, [_, wanted]) in self.lists.iter().enumerate() {
            let holders = wanted.indices.iter().map(|index| winners[index].0);
            pairs.extend(holders.filter(|&holder| holder != wanter).map(|holder| (holder, wanter)));
            for (at, &offset) in players[wanter].offsets[1].clone().iter().enumerate() {
                let (level, position) = (at / wanted.indices.len(), at % wanted.indices.len());
                let (holder, position) = winners[&wanted.indices[position]];
                let source = players[holder].offsets[0]
                    [level * self.lists[holder][0].indices.len() + position];
                let mut ends = [(holder, 0, source), (wanter, 1, offset)];
                ends.rotate_left(self.reducer.is_some().into());
                for field in 0..self.fields {
                    let [from, to] = ends.map(|(rank, list, at)| {
                        (rank, list, at * self.element..(at + 1) * self.element)
                    });
                    let value = players[from.0].expected[from.1][field][from.2].to_vec();
                    let target = &mut players[to.0].expected[to.1][field][to.2];
                    match self.reducer {
                        Some(reducer) => reducer.fold(target, &value),
                        None => target.copy_from_slice(&value),
                    }
                }
            }
        }
        pairs.len()
    }

    fn step(
        &self,
        player: &mut Player,
        exchanger: &mut Exchanger,
        rank: &mut Rank,
    ) -> Poll<Result<()>> {
        let Rank { mtl, exchanges } = rank;
        if !std::mem::replace(&mut player.has_begun, true) {
            let [held, wanted] = &mut player.fields;
            let (inputs, outputs) =
                if self.reducer.is_some() { (wanted, held) } else { (held, wanted) };
            let call = Call {
                transform: player.transform.as_ref(),
                reducer: self.reducer,
                lends: player.lends,
            };
            let memory = inputs.iter_mut().map(|field| field.memory().cast_const());
            // SAFETY: the player keeps the fields until every rank has ended or been dropped.
            unsafe {
                exchanger.begin(exchanges, mtl, call, memory, outputs.iter_mut().map(Field::memory))
            }?;
            for input in inputs.iter_mut().filter(|_| !player.lends) {
                #[allow(irrefutable_let_patterns, reason = "in a build without CUDA")]
                if let Field::Host(bytes) = input {
                    bytes.fill(0xee);
                }
            }
        }
        // SAFETY: as above.
        unsafe { exchanger.end(exchanges) }
    }
}
