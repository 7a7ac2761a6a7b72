//! The files of inputs and outputs.

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use kiln::formats::{load_datum, read_file, save_datum, write_file};
use kiln::tensor::Tensor;
use kiln::tensor::npy::{read_npy, read_npz, write_npz};
use kiln::{Error, Signature, Values};

use crate::failure::Failure;

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// Whether a command's source is a compiled library rather than a model.
pub fn is_library(path: &Path) -> bool {
    has_extension(path, "so")
}

/// The tensor in a `.npy` file.
pub fn read_tensor(path: &Path) -> kiln::Result<Tensor> {
    Ok(read_npy(&*read_file(path)?).map_err(|error| error.in_file(path))?)
}

/// The inputs in an archive or a folder, overridden by those in single files.
pub fn read_values(signature: &Signature, all: Option<&Path>, files: &[(String, PathBuf)]) -> Result<Values, Failure> {
    let mut values = match all {
        Some(folder) if folder.is_dir() => read_folder(signature, folder)?,
        Some(archive) => read_npz(Cursor::new(read_file(archive)?)).map_err(|error| error.in_file(archive))?,
        None => Values::new(),
    };
    for (name, file) in files {
        let datum = if has_extension(file, "pb") {
            load_datum(file, signature.input(name)?)?
        } else {
            read_tensor(file)?.into()
        };
        values.insert(name.clone(), datum);
    }
    values.keys().try_for_each(|name| signature.input(name).map(drop))?;
    Ok(values)
}

fn read_folder(signature: &Signature, folder: &Path) -> Result<Values, Failure> {
    let file = |position: usize| Some(folder.join(format!("input_{position}.pb"))).filter(|file| file.exists());
    let count = signature.inputs.len();
    if let Some(file) = file(count) {
        return Err(Failure::SurplusInput { file, count });
    }
    let present = signature.inputs.iter().enumerate().filter_map(|(position, input)| Some((input, file(position)?)));
    present.map(|((name, declared), file)| Ok((name.clone(), load_datum(file, declared)?))).collect()
}

/// Writes `output_N.pb` files if `path` is a folder or ends in a slash, and otherwise an archive.
pub fn write_values(signature: &Signature, values: &Values, path: &Path) -> kiln::Result<()> {
    if !path.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return write_archive(values, path);
    }
    fs::create_dir_all(path).map_err(Error::writing(path))?;
    for (position, (name, declared)) in signature.outputs.iter().enumerate() {
        save_datum(path.join(format!("output_{position}.pb")), name, &values[name], declared)?;
    }
    Ok(())
}

pub fn write_archive(values: &Values, path: &Path) -> kiln::Result<()> {
    let mut archive = Cursor::new(Vec::new());
    write_npz(&mut archive, values)?;
    Ok(write_file(path, [archive.into_inner()])?)
}

/// Writes text to a file if there is one, and otherwise gives it back for standard output.
pub fn deliver(text: String, file: Option<&Path>) -> Result<String, Failure> {
    let Some(file) = file else { return Ok(text) };
    write_file(file, [text])?;
    Ok(String::new())
}
