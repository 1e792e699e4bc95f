//! Devices, what they say of themselves, and protection domains.

use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{io, ptr, slice};

use bytemuck::{Pod, Zeroable};

use super::{done, made, sys, thread_safe};

thread_safe!(Device, Domain);

/// Whether registered memory stays the parent's across a fork.
pub fn is_fork_safe() -> bool {
    // SAFETY: it only asks the kernel.
    unsafe { sys::ibv_is_fork_initialized() == sys::IBV_FORK_UNNEEDED }
}

pub struct Device {
    pub(super) context: NonNull<sys::ibv_context>,
    /// rdma_cm keeps the contexts that it opens.
    is_ours: bool,
}

impl Device {
    /// Every device, by name, opened or with the reason why not.
    pub fn open_all() -> Vec<(String, io::Result<Self>)> {
        // SAFETY: the list holds `count` devices until it is freed, and an open one outlives that.
        unsafe {
            let mut count = 0;
            let Some(list) = NonNull::new(sys::ibv_get_device_list(&mut count)) else {
                return Vec::new();
            };
            let open = |&device| {
                let context = made("open it", sys::ibv_open_device(device));
                (name_of(device), context.map(|context| Self { context, is_ours: true }))
            };
            let devices =
                slice::from_raw_parts(list.as_ptr(), count as usize).iter().map(open).collect();
            sys::ibv_free_device_list(list.as_ptr());
            devices
        }
    }

    /// # Safety
    ///
    /// The context must stay open for as long as the device is used.
    pub unsafe fn borrowed(context: NonNull<sys::ibv_context>) -> Self {
        Self { context, is_ours: false }
    }

    pub fn name(&self) -> String {
        // SAFETY: an open context has its device.
        unsafe { name_of(self.context.as_ref().device) }
    }

    pub fn is_iwarp(&self) -> bool {
        // SAFETY: as in `name`.
        unsafe { (*self.context.as_ref().device).transport_type == sys::IBV_TRANSPORT_IWARP }
    }

    pub fn limits(&self) -> io::Result<sys::ibv_device_attr> {
        let mut limits = sys::ibv_device_attr::default();
        // SAFETY: it fills in the structure.
        done("query it", unsafe { sys::ibv_query_device(self.context.as_ptr(), &mut limits) })?;
        Ok(limits)
    }

    pub fn port(&self, number: u8) -> io::Result<sys::ibv_port_attr> {
        let mut port = sys::ibv_port_attr::default();
        // SAFETY: it fills in the older structure that this one starts with.
        done("query the port", unsafe {
            sys::ibv_query_port(self.context.as_ptr(), number, ptr::from_mut(&mut port).cast())
        })?;
        Ok(port)
    }

    /// A GID and its type, unless that entry of the table is empty.
    pub fn gid(&self, port: u8, index: u8) -> Option<([u8; 16], sys::ibv_gid_type)> {
        let mut entry = sys::ibv_gid_entry::default();
        // SAFETY: it fills in an entry of the size given, and any bytes make a GID.
        unsafe {
            let code = sys::_ibv_query_gid_ex(
                self.context.as_ptr(),
                port.into(),
                index.into(),
                &mut entry,
                0,
                size_of_val(&entry),
            );
            (code == 0).then_some((entry.gid.raw, entry.gid_type))
        }
    }
}

unsafe fn name_of(device: *mut sys::ibv_device) -> String {
    // SAFETY: the caller's device has a name.
    unsafe { CStr::from_ptr(sys::ibv_get_device_name(device)) }.to_string_lossy().into_owned()
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.is_ours {
            // SAFETY: all that was made from it held it.
            unsafe { sys::ibv_close_device(self.context.as_ptr()) };
        }
    }
}

pub struct Domain {
    pub(super) raw: NonNull<sys::ibv_pd>,
    pub device: Device,
}

impl Domain {
    pub fn new(device: Device) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw = made("make a protection domain", unsafe {
            sys::ibv_alloc_pd(device.context.as_ptr())
        })?;
        Ok(Arc::new(Self { raw, device }))
    }

    pub fn as_ptr(&self) -> *mut sys::ibv_pd {
        self.raw.as_ptr()
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: all that was made from it held it.
        unsafe { sys::ibv_dealloc_pd(self.raw.as_ptr()) };
    }
}

/// Where a port is, for packets that do not go through rdma_cm.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Path {
    pub gid: [u8; 16],
    /// Zero on Ethernet.
    pub lid: u16,
    pub mtu: u8,
    /// The port wants a routing header even within its subnet, as virtual functions do.
    pub needs_header: u8,
}

impl Path {
    /// The route from `port` and `gid_index`, which `self` describes, to `other`.
    pub fn route_to(&self, other: &Self, port: u8, gid_index: u8) -> sys::ibv_ah_attr {
        let is_local = self.lid != 0
            && self.gid[..8] == other.gid[..8]
            && self.needs_header | other.needs_header == 0;
        let grh = sys::ibv_global_route {
            dgid: sys::ibv_gid { raw: other.gid },
            sgid_index: gid_index,
            hop_limit: u8::MAX,
            ..Default::default()
        };
        sys::ibv_ah_attr {
            grh,
            dlid: other.lid,
            is_global: (!is_local).into(),
            port_num: port,
            ..Default::default()
        }
    }
}
