//! The part of `pmix.h` that we use.

use std::ffi::{CStr, c_char, c_int, c_void};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
/// A nonblocking call is already done, and will not call back.
pub const OPERATION_SUCCEEDED: Status = -157;
pub const ERR_TIMEOUT: Status = -24;
pub const ERR_NOT_FOUND: Status = -46;
/// A fence has ended without a rank that exited.
pub const ERR_PARTIAL_SUCCESS: Status = -52;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const SCOPE_GLOBAL: u8 = 3;
pub const BOOL: u16 = 1;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;
pub const JOB_SIZE: &CStr = c"pmix.job.size";
pub const IMMEDIATE: &CStr = c"pmix.immediate";
pub const COLLECT_DATA: &CStr = c"pmix.collect";

/// `pmix_proc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Proc {
    pub nspace: [u8; 256],
    pub rank: u32,
}

/// `pmix_byte_object_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ByteObject {
    pub bytes: *mut u8,
    pub size: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub uint32: u32,
    pub bo: ByteObject,
    /// The largest member, `pmix_envar_t`.
    pub envar: [usize; 3],
}

/// `pmix_value_t`.
#[repr(C)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

/// `pmix_info_t`.
#[repr(C)]
pub struct Info {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: Value,
}

impl Info {
    /// The directive `key`, set to true.
    pub fn flag(key: &CStr) -> Self {
        Self::new(key, Value { kind: BOOL, data: Data { flag: true } })
    }

    pub fn new(key: &CStr, value: Value) -> Self {
        let mut info = Self { key: [0; 512], flags: 0, value };
        info.key[..key.count_bytes()].copy_from_slice(key.to_bytes());
        info
    }
}

/// `pmix_pdata_t`.
#[repr(C)]
pub struct Published {
    pub proc: Proc,
    pub key: [u8; 512],
    pub value: Value,
}

pub type OpCallback = unsafe extern "C" fn(Status, *mut c_void);
pub type ValueCallback = unsafe extern "C" fn(Status, *mut Value, *mut c_void);

pub type Init = unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> Status;
pub type Finalize = unsafe extern "C" fn(*const Info, usize) -> Status;
pub type Put = unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status;
pub type Publish = unsafe extern "C" fn(*const Info, usize) -> Status;
pub type Lookup = unsafe extern "C" fn(*mut Published, usize, *const Info, usize) -> Status;
pub type Commit = unsafe extern "C" fn() -> Status;
pub type FenceNb =
    unsafe extern "C" fn(*const Proc, usize, *const Info, usize, OpCallback, *mut c_void) -> Status;
pub type Get =
    unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status;
pub type GetNb = unsafe extern "C" fn(
    *const Proc,
    *const c_char,
    *const Info,
    usize,
    ValueCallback,
    *mut c_void,
) -> Status;
pub type ErrorString = unsafe extern "C" fn(Status) -> *const c_char;

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    /// C expressions, with the values that the declarations above give them.
    fn facts() -> Vec<(String, i64)> {
        let mut facts = Vec::new();
        macro_rules! layout {
            ($ours:ty = $theirs:literal { $($field:ident: $name:literal),* }) => {
                facts.push((format!("sizeof({})", $theirs), size_of::<$ours>() as i64));
                facts.push((format!("_Alignof({})", $theirs), align_of::<$ours>() as i64));
                $(facts.push((
                    format!("offsetof({}, {})", $theirs, $name),
                    offset_of!($ours, $field) as i64,
                ));)*
            };
        }
        layout!(Proc = "pmix_proc_t" { nspace: "nspace", rank: "rank" });
        layout!(ByteObject = "pmix_byte_object_t" { bytes: "bytes", size: "size" });
        layout!(Value = "pmix_value_t" { kind: "type", data: "data" });
        layout!(Info = "pmix_info_t" { key: "key", flags: "flags", value: "value" });
        layout!(Published = "pmix_pdata_t" { proc: "proc", key: "key", value: "value" });
        let numbers = [
            ("PMIX_SUCCESS", SUCCESS.into()),
            ("PMIX_OPERATION_SUCCEEDED", OPERATION_SUCCEEDED.into()),
            ("PMIX_ERR_TIMEOUT", ERR_TIMEOUT.into()),
            ("PMIX_ERR_NOT_FOUND", ERR_NOT_FOUND.into()),
            ("PMIX_ERR_PARTIAL_SUCCESS", ERR_PARTIAL_SUCCESS.into()),
            ("PMIX_RANK_WILDCARD", RANK_WILDCARD.into()),
            ("PMIX_GLOBAL", SCOPE_GLOBAL.into()),
            ("PMIX_BOOL", BOOL.into()),
            ("PMIX_UINT32", UINT32.into()),
            ("PMIX_BYTE_OBJECT", BYTE_OBJECT.into()),
            ("sizeof(pmix_data_type_t)", size_of_val(&BOOL) as i64),
        ];
        facts.extend(numbers.map(|(name, value)| (name.to_owned(), value)));
        for (name, key) in [
            ("PMIX_JOB_SIZE", JOB_SIZE),
            ("PMIX_IMMEDIATE", IMMEDIATE),
            ("PMIX_COLLECT_DATA", COLLECT_DATA),
        ] {
            facts.push((format!("__builtin_strcmp({name}, {key:?})"), 0));
        }
        let (proc, info) = ("const pmix_proc_t *", "const pmix_info_t *, size_t");
        for (function, parameters) in [
            ("Init", "pmix_proc_t *, pmix_info_t *, size_t".into()),
            ("Finalize", info.into()),
            ("Put", "uint8_t, const char *, pmix_value_t *".into()),
            ("Publish", info.into()),
            ("Lookup", format!("pmix_pdata_t *, size_t, {info}")),
            ("Commit", "void".into()),
            ("Fence_nb", format!("{proc}, size_t, {info}, void (*)(int, void *), void *")),
            ("Get", format!("{proc}, const char *, {info}, pmix_value_t **")),
            (
                "Get_nb",
                format!(
                    "{proc}, const char *, {info}, void (*)(int, pmix_value_t *, void *), void *"
                ),
            ),
        ] {
            facts.push((format!("_Generic(&PMIx_{function}, int (*)({parameters}): 1)"), 1));
        }
        facts
    }

    #[test]
    fn the_declarations_agree_with_the_installed_header() {
        const NEEDS: &str = "this test needs gcc, pkg-config and libpmix-dev";
        let flags = Command::new("pkg-config").args(["--cflags", "pmix"]).output().expect(NEEDS);
        assert!(flags.status.success(), "{NEEDS}");
        let mut compiler = Command::new("gcc")
            .args(String::from_utf8(flags.stdout).unwrap().split_whitespace())
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .expect(NEEDS);
        let mut source = compiler.stdin.take().unwrap();
        writeln!(source, "#include <stddef.h>\n#include <pmix.h>").unwrap();
        for (fact, value) in facts() {
            writeln!(source, "_Static_assert(({fact}) == {value}, {fact:?});").unwrap();
        }
        drop(source);
        assert!(compiler.wait().unwrap().success());
    }
}
