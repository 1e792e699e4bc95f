//! Defines each setting once, for parsing, for `matchwire info` and for the manual.

use super::Setting;
use super::values::*;

#[cfg(feature = "verbs")]
macro_rules! verbs_setting {
    ($field:ident, $parse:expr) => {
        |settings, text| $parse(text).map(|value| settings.verbs.$field = value)
    };
}

/// One environment serves builds with and without the feature.
#[cfg(not(feature = "verbs"))]
macro_rules! verbs_setting {
    ($($unused:tt)*) => {
        |_, _| Ok(())
    };
}

/// Every setting.
pub const TABLE: &[Setting] = &[
    Setting {
        name: "MATCHWIRE_BACKEND",
        default: "auto",
        help: "The back ends that may be used: `shm`, `verbs`, `tcp`, a list such as `shm,tcp`, or `portals` alone. With `auto` a peer on this host is reached by `shm`, and any other by `verbs` or else `tcp`.",
        apply: |settings, text| {
            auto_or(text, backends).map(|list| settings.backends = list.unwrap_or_default())
        },
    },
    Setting {
        name: "MATCHWIRE_UNEXPECTED_BUDGET",
        default: "64 MiB",
        help: "The most payload that a rank holds for messages which it has not yet asked for.",
        apply: |settings, text| size(text).map(|size| settings.unexpected_budget = size),
    },
    Setting {
        name: "MATCHWIRE_SHM_EAGER_LIMIT",
        default: "256 KiB",
        help: "The longest message that shared memory sends without waiting for its receive. Past 2 MiB it has no more effect.",
        apply: |settings, text| size(text).map(|size| settings.shm.eager_limit = size),
    },
    Setting {
        name: "MATCHWIRE_VERBS_DEVICE",
        default: "auto",
        help: "The RDMA device, such as `mlx5_0`.",
        apply: verbs_setting!(device, |text| auto_or(text, |name| Ok(name.to_owned()))),
    },
    Setting {
        name: "MATCHWIRE_VERBS_PORT",
        default: "auto",
        help: "The port of the device, from 1.",
        apply: verbs_setting!(port, |text| auto_or(text, small_number)),
    },
    Setting {
        name: "MATCHWIRE_VERBS_GID_INDEX",
        default: "auto",
        help: "The entry of the port's GID table.",
        apply: verbs_setting!(gid_index, |text| auto_or(text, small_number)),
    },
    Setting {
        name: "MATCHWIRE_VERBS_CONNECT",
        default: "auto",
        help: "How connections are made: `cm` (rdma_cm) or `gid`. With `auto` it is `cm` where the GID is an IP address, and on iWARP.",
        apply: verbs_setting!(connect, |text| auto_or(text, connect)),
    },
    Setting {
        name: "MATCHWIRE_VERBS_CONNECT_TIMEOUT",
        default: "30 s",
        help: "How long a peer that is being connected to may give no sign of life.",
        apply: verbs_setting!(connect_timeout, duration),
    },
    Setting {
        name: "MATCHWIRE_VERBS_DEAD_HOST_TIMEOUT",
        default: "10 s",
        help: "How long a connected peer's card may stay silent, on InfiniBand and RoCE; at least 2 s.",
        apply: verbs_setting!(dead_host_timeout, duration),
    },
    Setting {
        name: "MATCHWIRE_VERBS_EAGER_LIMIT",
        default: "16 KiB",
        help: "The longest message that verbs sends without waiting for its receive.",
        apply: verbs_setting!(eager_limit, size),
    },
    Setting {
        name: "MATCHWIRE_TCP_INCLUDE",
        default: "all",
        help: "The interfaces, addresses or subnets that other hosts may use, best first, such as `eth0,ib*,10.1.0.0/16`.",
        apply: |settings, text| interfaces(text, "all").map(|value| settings.tcp.include = value),
    },
    Setting {
        name: "MATCHWIRE_TCP_EXCLUDE",
        default: "none",
        help: "Those that other hosts may not use.",
        apply: |settings, text| interfaces(text, "none").map(|value| settings.tcp.exclude = value),
    },
    Setting {
        name: "MATCHWIRE_TCP_PORTS",
        default: "auto",
        help: "The ports that may be opened to other hosts, such as `50000-50100`; one for each rank on a host.",
        apply: |settings, text| auto_or(text, ports).map(|value| settings.tcp.ports = value),
    },
    Setting {
        name: "MATCHWIRE_TCP_EAGER_LIMIT",
        default: "128 KiB",
        help: "The longest message that TCP sends without waiting for its receive.",
        apply: |settings, text| size(text).map(|value| settings.tcp.eager_limit = value),
    },
    Setting {
        name: "MATCHWIRE_TCP_CONNECT_TIMEOUT",
        default: "30 s",
        help: "How long a peer may stay out of reach while it is being connected to.",
        apply: |settings, text| duration(text).map(|value| settings.tcp.connect_timeout = value),
    },
    Setting {
        name: "MATCHWIRE_TCP_DEAD_HOST_TIMEOUT",
        default: "60 s",
        help: "How long a connected peer's host may stay silent; at least 2 s.",
        apply: |settings, text| duration(text).map(|value| settings.tcp.dead_host_timeout = value),
    },
    Setting {
        name: "MATCHWIRE_PORTALS_EAGER_LIMIT",
        default: "8 KiB",
        help: "The longest message that Portals sends without waiting for its receive. It is at most half a block.",
        apply: |settings, text| size(text).map(|value| settings.portals.eager_limit = value),
    },
    Setting {
        name: "MATCHWIRE_PORTALS_BLOCKS",
        default: "8",
        help: "How many overflow blocks take the short messages that no receive matches.",
        apply: |settings, text| count(text, 1024).map(|value| settings.portals.blocks = value),
    },
    Setting {
        name: "MATCHWIRE_PORTALS_BLOCK_SIZE",
        default: "1 MiB",
        help: "The size of each block. They shrink until together they take a quarter of the unexpected budget.",
        apply: |settings, text| size(text).map(|value| settings.portals.block_len = value),
    },
    Setting {
        name: "MATCHWIRE_PORTALS_EVENTS",
        default: "16384",
        help: "The size of the event queue for messages, and of that for notices; at least 16. When one is full, flow control stops its senders.",
        apply: |settings, text| count(text, 1 << 24).map(|value| settings.portals.events = value),
    },
    Setting {
        name: "MATCHWIRE_PORTALS_IN_FLIGHT",
        default: "128",
        help: "The most puts and gets under way at once, which sizes their event queue. One peer gets half.",
        apply: |settings, text| count(text, 4096).map(|value| settings.portals.in_flight = value),
    },
    Setting {
        name: "MATCHWIRE_PORTALS_TIMEOUT",
        default: "30 s",
        help: "How long a peer's interface may leave a put or a get unanswered before the peer counts as dead.",
        apply: |settings, text| duration(text).map(|value| settings.portals.timeout = value),
    },
    Setting {
        name: "MATCHWIRE_JOIN_TIMEOUT",
        default: "60 s",
        help: "How long a rank waits for the others to join.",
        apply: |settings, text| duration(text).map(|time| settings.join_timeout = time),
    },
    Setting {
        name: "MATCHWIRE_STATS",
        default: "no",
        help: "Whether each rank prints its traffic per back end on standard error as it leaves.",
        apply: |settings, text| switch(text).map(|on| settings.stats = on),
    },
    Setting {
        name: "MATCHWIRE_REPORT_SIGNAL",
        default: "URG",
        help: "The signal on which a rank prints its pending sends, receives and unexpected messages: `URG`, `USR1`, `USR2`, `QUIT` or `none`. Only the first ends no other process that it reaches. A program's own handler for it is left in place.",
        apply: |settings, text| signal(text).map(|signal| settings.report_signal = signal),
    },
    Setting {
        name: "MATCHWIRE_LOG",
        default: "off",
        help: "What is logged on standard error: a level such as `debug`, or a list such as `mtl_shm=debug,warn`.",
        apply: |settings, text| log_filter(text).map(|filter| settings.log = filter),
    },
];
