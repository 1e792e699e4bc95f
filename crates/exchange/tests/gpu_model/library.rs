//! The library's typed exchanger on a GPU, in a job of one. `tests/exchange.rs` runs these.

use std::ffi::{CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use matchwire::exchange::Cuda;
use matchwire::exchange::cudarc::driver::{CudaContext, sys};
use matchwire::{Result, Tag};

use crate::{gpu_model, message};

fn gpu() -> Cuda {
    if !gpu_model::is_real() {
        let path = CString::new(gpu_model::build().as_os_str().as_bytes()).unwrap();
        // SAFETY: the model's initialisers make only empty containers.
        assert!(!unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null());
    }
    Cuda::open(0).unwrap()
}

/// Work on a stream that lasts until another thread has answered it.
struct Errand {
    ask: Sender<()>,
    answers: Receiver<()>,
    answered: usize,
}

unsafe extern "C" fn run_errand(errand: *mut c_void) {
    // SAFETY: nothing else uses the errand until the stream has been waited for.
    let Errand { ask, answers, answered } = unsafe { &mut *errand.cast() };
    ask.send(()).unwrap();
    *answered += usize::from(answers.recv_timeout(Duration::from_secs(10)).is_ok());
}

#[test]
fn a_field_from_another_context_is_refused() -> Result<()> {
    let (job, gpu) = (matchwire::join()?, gpu());
    let mut exchanger = job.group_of_all()?.map(&[4, 5], &[5])?.exchanger_on::<u8, _>(&gpu)?;
    let (held, mut wanted) = (gpu.upload(&[40, 50])?, gpu.upload(&[0])?);

    let other_context = CudaContext::new(0).unwrap();
    let mut foreign = other_context.default_stream().clone_htod(&[0_u8; 2]).unwrap();
    assert!(message(exchanger.go(&foreign, &mut wanted)).contains("another context"));
    assert!(message(exchanger.go(&held, &mut foreign)).contains("another context"));
    Ok(())
}

#[test]
fn a_busy_stream_stops_no_other_thread() -> Result<()> {
    let (job, gpu) = (&matchwire::join()?.share(), gpu());
    let mut exchanger = job.group_of_all()?.map(&[4, 5], &[5])?.exchanger_on::<u8, _>(&gpu)?;
    let (held, mut wanted) = (gpu.upload(&[40, 50])?, gpu.upload(&[0])?);

    let ((ask, questions), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|threads| {
        threads.spawn(move || {
            for () in questions {
                job.world().send(job.rank(), Tag(0), b"meanwhile").unwrap();
                job.world().recv_vec::<u8>(job.rank(), Tag(0)).unwrap();
                answer.send(()).ok();
            }
        });
        let mut errand = Errand { ask, answers, answered: 0 };
        let data = (&raw mut errand).cast();
        // SAFETY: the call after each use waits for the stream.
        let queue = || unsafe {
            sys::cuLaunchHostFunc(gpu.stream().cu_stream(), Some(run_errand), data)
                .result()
                .unwrap()
        };
        queue();
        let pending = exchanger.begin(&held, &mut wanted)?;
        queue();
        pending.end()?;
        assert_eq!((errand.answered, gpu.download(&wanted)?), (2, vec![50]));
        Ok(())
    })
}
