//! NumPy's files.

use std::io::Cursor;

use kiln_tensor::npy::{read_npy, read_npz, write_npy, write_npz};
use kiln_tensor::{DType, Datum, Tensor};
use zip::write::SimpleFileOptions;

/// A `.npy` file, put together by hand.
fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn error(file: &[u8]) -> String {
    read_npy(file).unwrap_err().to_string()
}

#[test]
fn every_element_type_survives() {
    for &dtype in DType::ALL {
        for shape in [vec![], vec![0, 3], vec![2, 1]] {
            let count: usize = shape.iter().product();
            let tensor = match dtype {
                DType::String => Tensor::from_strings(shape, &["größe", ""][..count]),
                _ => Tensor::from_bytes(dtype, shape, vec![1; count * dtype.size()]),
            };
            let (tensor, mut file) = (tensor.unwrap(), Vec::new());
            write_npy(&mut file, &tensor).unwrap();
            assert_eq!(read_npy(&file[..]).unwrap(), tensor);
        }
    }
}

#[test]
fn fortran_order_and_big_endian_data_are_rearranged() {
    let data: Vec<u8> = (0..12i16).flat_map(i16::to_be_bytes).collect();
    let expected = Tensor::new::<i16>(&[2, 3, 2], &[0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11]);
    assert_eq!(read_npy(&npy("'>i2'", "True", "(2, 3, 2)", &data)[..]).unwrap(), expected);
}

#[test]
fn faults_are_named() {
    assert_eq!(error(&npy("'<f4'", "False", "(2,)", &[0; 5])), "the data is truncated: it has 5 bytes, but needs 8");
    assert!(error(&npy("'<f4'", "False", "(1000000000000,)", &[])).starts_with("the data is truncated"));
    assert!(error(&npy("'|O'", "False", "()", &[])).contains("pickled"));
    assert_eq!(error(&npy("'<M8[s]'", "False", "()", &[0; 8])), "the dtype '<M8[s]' has no ONNX element type");
    assert!(error(b"1.0, 2.0, 3.0").starts_with("this is not a .npy file"));
    assert!(
        read_npz(Cursor::new(b"PK")).unwrap_err().to_string().starts_with("this is not a .npz file, or is truncated")
    );
}

#[test]
fn a_header_cannot_ask_for_much_time_or_memory() {
    assert!(error(b"\x93NUMPY\x02\x00\xff\xff\xff\xff").ends_with("its header is too long"));
    assert!(error(&npy(&"[(".repeat(50), "False", "()", &[])).contains("nested or many fields"));
    assert!(error(&npy("'<f4'", "False", "(4294967296, 4294967296, 2)", &[])).contains("more than 2^47"));
    assert!(error(&npy("'<f4'", "True", &format!("({})", "1,".repeat(65)), &[0; 4])).ends_with("shape is invalid"));
    assert!(error(&npy("'<f4'", "False", "()", &[0; 4])[..20]).ends_with("truncated within its header"));
}

#[test]
fn damage_to_the_elements_in_an_archive_is_noticed() {
    let mut file = Cursor::new(Vec::new());
    write_npz(&mut file, [("x", &Tensor::vector(&[7u8; 8]).into())]).unwrap();
    let elements = file.get_ref().windows(8).position(|window| window == [7; 8]).unwrap();
    file.get_mut()[elements] = 0;
    assert!(read_npz(file).unwrap_err().to_string().contains("checksum"));
}

#[test]
fn a_name_that_numpy_would_cut_short_is_refused() {
    let written = write_npz(Cursor::new(Vec::new()), [("x\0y", &Tensor::scalar(1u8).into())]);
    assert!(written.unwrap_err().to_string().contains("NUL"));
}

#[test]
fn sequences_and_optionals_keep_their_order_and_nesting() {
    let tensor = Datum::from(Tensor::vector(&[1.5f32]));
    let sequence = Datum::Sequence(vec![tensor.clone(); 11]);
    let values = [
        ("z", Datum::Optional(Some(sequence.into()))),
        ("/fc/out:0", tensor),
        ("none", Datum::Optional(None)),
        ("empty", Datum::Sequence(Vec::new())),
    ];
    let mut file = Cursor::new(Vec::new());
    write_npz(&mut file, values.iter().map(|(name, value)| (name, value))).unwrap();
    let read: Vec<_> = read_npz(file).unwrap().into_iter().collect();
    assert_eq!(read, values.map(|(name, value)| (name.to_owned(), value)));
}

fn compressed(name: &str, entry: &[u8]) -> Cursor<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(name, SimpleFileOptions::DEFAULT.compression_method(zip::CompressionMethod::Deflated)).unwrap();
    std::io::Write::write_all(&mut archive, entry).unwrap();
    archive.finish().unwrap()
}

#[test]
fn compressed_archives_are_read() {
    let values = read_npz(compressed("x.npy", &npy("'|u1'", "False", "(300,)", &[7; 300]))).unwrap();
    assert_eq!(values["x"], Tensor::vector(&[7u8; 300]).into());
}

#[test]
fn entries_cannot_multiply_their_bytes() {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("x", SimpleFileOptions::DEFAULT.compression_method(zip::CompressionMethod::Stored)).unwrap();
    write_npy(&mut archive, &Tensor::vector(&[7u8; 1000])).unwrap();
    archive.shallow_copy_file("x", "y").unwrap();
    assert!(read_npz(archive.finish().unwrap()).unwrap_err().to_string().contains("more bytes than the archive has"));
}

#[test]
fn a_sequence_needs_its_items() {
    let file = compressed("x.npy", &npy("[('sequence', '<i8')]", "False", "()", &2i64.to_le_bytes()));
    assert_eq!(read_npz(file).unwrap_err().to_string(), r#"array "x": the item "x[0]" is missing"#);
}
