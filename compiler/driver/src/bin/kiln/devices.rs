//! `kiln devices`

use clap::Args;
use itertools::{Itertools, chain};
use kiln::opencl::{self, DeviceInfo};

use crate::failure::Failure;
use crate::table::{amount, table};

/// List the host CPU and every OpenCL device
#[derive(Args)]
#[command(after_help = "\
Examples:
  kiln devices")]
pub struct Devices {}

type Row = [String; 2];

impl Devices {
    pub fn execute(&self) -> Result<String, Failure> {
        let host = kiln::host_cpu().unwrap_or_else(|error| error.to_string());
        let devices = match opencl::devices() {
            Ok(devices) => device_rows(&devices),
            Err(absence @ (opencl::Error::NoLoader | opencl::Error::NoDevice)) => vec![row("OpenCL", absence)],
            Err(error) => return Err(kiln::Error::from(error).into()),
        };
        Ok(table(b"<<", chain!([row("host", host)], devices)))
    }
}

fn row(label: impl ToString, text: impl ToString) -> Row {
    [label.to_string(), text.to_string()]
}

fn device_rows(devices: &[DeviceInfo]) -> Vec<Row> {
    const EXTENSIONS_PER_ROW: usize = 3;
    let mut rows = Vec::new();
    for (number, device) in devices.iter().enumerate() {
        if number == 0 || devices[number - 1].platform != device.platform {
            rows.extend([row("", ""), row("platform", &device.platform)]);
        }
        let note = if number == DeviceInfo::best(devices) { " (default)" } else { "" };
        let [all, buffer, local] =
            [device.memory_bytes, device.buffer_bytes, device.local_bytes].map(|bytes| amount(bytes as f64, "B"));
        rows.extend([
            row(format_args!("device {number}"), format_args!("{}{note}", device.name)),
            row("  kind", device.ty),
            row("  driver", &device.driver),
            row("  compute units", device.compute_units),
            row("  memory", format_args!("{all}, in buffers of up to {buffer}")),
            row("  work-groups", format_args!("up to {} items, with {local} of local memory", device.group_size)),
        ]);
        let lines = device.extensions.chunks(EXTENSIONS_PER_ROW).map(|names| names.iter().join(" "));
        rows.extend(chain!(["  extensions"], std::iter::repeat("")).zip(lines).map(|(label, line)| row(label, line)));
    }
    rows
}
