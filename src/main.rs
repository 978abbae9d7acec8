//! The `livelist` command.

mod cli;

use std::{io, process::ExitCode, thread};

use tokio::runtime;

/// With the system's allocator, a quarter of the server's time goes to allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A static binary must not load the name service modules that an image's nsswitch.conf may list, since
/// those are built for that image's own glibc. It looks in /etc/hosts and DNS, which are built in.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_built_in_name_services() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: both are C strings, and no other thread has started yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_name_services();
    // By default it keeps freed memory for seconds, and for good if the server then falls idle.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    // Pages that other threads have emptied are found ten times sooner. sled's threads empty many.
    mimalloc::option_set(mimalloc::sys::mi_option_generic_collect, 1000);
    // New objects go to the fullest of this many pages, so that the emptier ones can be given back.
    mimalloc::option_set(mimalloc::sys::mi_option_page_max_candidates, 32);
    let command = cli::Command::from_environment();
    // On one core, a worker thread only adds hand-overs. The other commands need no more than one.
    let parallel =
        command.is_serve() && thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
    let mut builder = if parallel {
        runtime::Builder::new_multi_thread()
    } else {
        runtime::Builder::new_current_thread()
    };
    // A busy thread looks at its sockets only after this many tasks. A page of a long read takes a
    // millisecond, so the default of 61 would keep heartbeats waiting.
    builder.event_interval(7);
    let result = builder.enable_all().build().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(command.run());
        // A disk that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        cli::tell(format_args!("error: {error:#}{}", cli::advice(&error)));
        ExitCode::FAILURE
    })
}
