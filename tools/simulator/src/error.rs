//! A driver status code with the explanation that the real driver would not give.

pub use cudarc::driver::sys::CUresult as Code;

#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    pub message: String,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

/// `error!(CODE, "format", ...)` makes an [`Error`].
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::error::Error { code: $crate::error::Code::$code, message: format!($($message)+) }
    };
}

/// `ensure!(condition, CODE, "format", ...)` returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($($error)+));
        }
    };
}

pub(crate) use {ensure, error};
