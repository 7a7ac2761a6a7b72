//! The functions through which a host program uses a device. The device's back end writes them.

/// A function of a device's driver.
///
/// Each gives a [`Status`](kiln_runtime::Status), and writes a message unless that is success. Commands run in order,
/// and may not have ended before [`Call::Wait`] has. A *cell* is a buffer, or null, followed by its size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// `(where the driver is kept, message, its size, whether launches will be timed)`: starts a run. It makes the
    /// driver if there is none, and leaves none if that fails.
    Begin,
    /// `(driver, cell, data, bytes)`: gives an empty cell a buffer of data that never changes or moves.
    Constant,
    /// `(driver, cell, bytes, kept)`: gives a cell a buffer of at least `bytes`, which starts with `kept` of the old.
    Grow,
    /// `(driver, buffer, from, bytes)`
    Upload,
    /// `(driver, to, buffer, bytes)`
    Download,
    /// `(driver, buffer, offset in it, buffer to copy the start of, bytes)`
    Copy,
    /// `(driver, kernel, position, address of the value)`: sets an argument, which is a buffer or an `I64`.
    Argument,
    /// `(driver, kernel, groups, null or the address of an I64 to add its nanoseconds to)`
    Launch,
    /// `(driver)`: waits for every command.
    Wait,
    /// `(driver)`: as [`Call::Wait`], but after a failure, whose message it keeps.
    Abandon,
    /// `(driver, first cell, end of the cells)`: frees their buffers and the driver.
    Close,
}

impl Call {
    /// The name of the function.
    pub fn name(self) -> String {
        format!("device.{self:?}").to_lowercase()
    }
}
