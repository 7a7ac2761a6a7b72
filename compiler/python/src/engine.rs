//! Calling a compiled library on Python's values.

use std::path::PathBuf;

use kiln::runtime::abi::{NO_SIZE, RawTensor};
use kiln::runtime::{self, Context, Port, RuntimeError};
use kiln::tensor::Datum;
use numpy::PyArrayDescr;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use smallvec::{SmallVec, smallvec};

use crate::array::{Dense, Elements};
use crate::contexts::Contexts;
use crate::error::{raise, unknown};

/// One item for each input or output. Most models have so few that a call allocates only its results.
type Few<T> = SmallVec<[T; 4]>;

/// A compiled library that is loaded.
#[pyclass(frozen, module = "kiln._native")]
pub struct Library(runtime::Library);

#[pymethods]
impl Library {
    #[new]
    fn open(path: PathBuf) -> PyResult<Library> {
        runtime::Library::open(path).map(Library).map_err(raise)
    }

    /// Its descriptor, as JSON.
    fn descriptor(&self) -> String {
        self.0.descriptor().to_json()
    }
}

/// A library that is ready to run, from any number of threads at once.
#[pyclass(frozen, module = "kiln._native")]
pub struct Engine {
    contexts: Contexts,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    /// The position of each output, by name.
    positions: Py<PyDict>,
    has_only_tensors: bool,
}

#[pymethods]
impl Engine {
    /// Each input and output comes with numpy's type for its elements, and with a function that converts its values.
    #[new]
    fn new(
        py: Python,
        library: &Library,
        threads: usize,
        inputs: Vec<(Bound<PyArrayDescr>, Py<PyAny>)>,
        outputs: Vec<(Bound<PyArrayDescr>, Option<Py<PyAny>>)>,
    ) -> PyResult<Engine> {
        let descriptor = library.0.descriptor();
        if (inputs.len(), outputs.len()) != (descriptor.inputs.len(), descriptor.outputs.len()) {
            return Err(PyValueError::new_err("each input and output of the library must be described"));
        }
        let inputs = descriptor.inputs.iter().zip(inputs).map(|(port, (elements, conform))| {
            let key = PyString::intern(py, &port.name).unbind();
            Ok(Input { port: port.clone(), key, elements: Elements::new(port.dtype, elements)?, conform })
        });
        let outputs = descriptor.outputs.iter().zip(outputs).map(|(port, (elements, finish))| {
            Ok(Output { name: port.name.clone(), elements: Elements::new(port.dtype, elements)?, finish })
        });
        let positions = PyDict::new(py);
        for (position, port) in descriptor.outputs.iter().enumerate() {
            positions.set_item(&port.name, position)?;
        }
        Ok(Engine {
            contexts: Contexts::new(library.0.clone(), threads)?,
            inputs: inputs.collect::<PyResult<_>>()?,
            outputs: outputs.collect::<PyResult<_>>()?,
            positions: positions.unbind(),
            has_only_tensors: descriptor.inputs.iter().chain(&descriptor.outputs).all(|port| port.tensor_count() == 1),
        })
    }

    /// The outputs that `names` lists, or all of them if it is `None` or empty.
    #[pyo3(signature = (names, feeds, /))]
    fn run<'py>(&self, names: Option<&Bound<'py, PyAny>>, feeds: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        let py = feeds.py();
        let (wanted, values) = (self.wanted(names)?, self.arrange(feeds)?);
        let results = self.contexts.with(|context| match self.has_only_tensors {
            true => self.run_in_place(py, context, &values, &wanted),
            false => self.run_on_copies(py, context, &values, &wanted),
        })?;
        PyList::new(py, results)
    }

    /// Takes the state back to its start.
    fn reset(&self) -> PyResult<()> {
        self.contexts.with(|context| context.reset().map_err(raise))
    }

    /// Keeps only the first entries of the state.
    #[pyo3(signature = (length, /))]
    fn truncate(&self, length: usize) -> PyResult<()> {
        self.contexts.with(|context| context.truncate(length).map_err(raise))
    }
}

impl Engine {
    /// The positions of the outputs that are asked for.
    fn wanted(&self, names: Option<&Bound<PyAny>>) -> PyResult<Few<usize>> {
        let mut wanted = Few::new();
        if let Some(names) = names {
            if names.is_instance_of::<PyString>() {
                return Err(PyTypeError::new_err("output_names must be a list of names, or None"));
            }
            for name in names.try_iter()? {
                let name = name?;
                let known = self.outputs.iter().map(|output| &output.name);
                let position = self.positions.bind(names.py()).get_item(&name)?;
                wanted.push(position.ok_or_else(|| unknown("output", &name.to_string(), known))?.extract()?);
            }
        }
        Ok(if wanted.is_empty() { (0..self.outputs.len()).collect() } else { wanted })
    }

    /// The value of each input, by position, if it has one.
    fn arrange<'py>(&self, feeds: &Bound<'py, PyAny>) -> PyResult<Few<Option<Bound<'py, PyAny>>>> {
        let Ok(feeds) = feeds.cast::<PyDict>() else {
            let copy = PyDict::new(feeds.py());
            copy.update(feeds.cast()?)?;
            return self.arrange(&copy);
        };
        let values: Few<_> = self.inputs.iter().map(|input| feeds.get_item(&input.key)).collect::<PyResult<_>>()?;
        if values.iter().flatten().count() < feeds.len() {
            let known = self.inputs.iter().map(|input| &input.port.name);
            let mut names = feeds.iter().map(|(name, _)| name.to_string());
            let stranger = names.find(|name| known.clone().all(|known| known != name));
            return Err(unknown("input", &stranger.unwrap_or_default(), known));
        }
        Ok(values.into_iter().map(|value| value.filter(|value| !value.is_none())).collect())
    }

    /// Reads the caller's arrays where they lie, and writes straight into the new ones whose size is known beforehand.
    fn run_in_place<'py>(
        &self,
        py: Python<'py>,
        context: &mut Context,
        values: &[Option<Bound<'py, PyAny>>],
        wanted: &[usize],
    ) -> PyResult<Few<Bound<'py, PyAny>>> {
        let (mut held, mut inputs) = (Few::new(), Few::new());
        for (input, value) in self.inputs.iter().zip(values) {
            let name = || input.port.name.clone();
            let array = input.dense(value.as_ref().ok_or_else(|| raise(RuntimeError::MissingInput(name())))?)?;
            inputs.push(array.raw().ok_or_else(|| raise(RuntimeError::Rank(name())))?);
            held.push(array);
        }
        let mut outputs: Few<RawTensor> = smallvec![RawTensor::default(); self.outputs.len()];
        // SAFETY: the context is a library's, each of whose inputs and outputs is one tensor.
        unsafe { context.output_shapes(&inputs, &mut outputs) }.map_err(raise)?;

        let mut arrays: Few<Option<Dense>> = smallvec![None; outputs.len()];
        for &position in wanted.iter() {
            let raw = &mut outputs[position];
            if !shape(raw).contains(&NO_SIZE) {
                let array = self.outputs[position].elements.allocate(py, shape(raw))?;
                raw.data = arrays[position].insert(array).data() as u64;
            }
        }
        // SAFETY: as above; `held` and `arrays` keep alive the memory that the tensors describe.
        py.detach(|| unsafe { context.run_tensors(&inputs, &mut outputs) }).map_err(raise)?;

        let result = |&position: &usize| {
            let (output, raw) = (&self.outputs[position], &outputs[position]);
            // SAFETY: the run has described this output, which stays where it is until the context's next run.
            let copy = || unsafe { output.elements.copy(py, shape(raw), raw.data as *const u8) };
            output.finish(arrays[position].take().map_or_else(copy, Ok)?)
        };
        wanted.iter().map(result).collect()
    }

    /// For a model with sequences or optionals, which the runtime packs into tensors.
    fn run_on_copies<'py>(
        &self,
        py: Python<'py>,
        context: &mut Context,
        values: &[Option<Bound<'py, PyAny>>],
        wanted: &[usize],
    ) -> PyResult<Few<Bound<'py, PyAny>>> {
        let inputs = self.inputs.iter().zip(values).map(|(input, value)| input.datum(value.as_ref()));
        let inputs: Vec<Datum> = inputs.collect::<PyResult<_>>()?;
        let results = py.detach(|| context.run(&inputs)).map_err(raise)?;
        wanted.iter().map(|&position| self.outputs[position].value(py, &results[position])).collect()
    }
}

fn shape(raw: &RawTensor) -> &[i64] {
    &raw.shape[..raw.rank as usize]
}

struct Input {
    port: Port,
    key: Py<PyString>,
    elements: Elements,
    /// Makes a dense array of any other value, or refuses it.
    conform: Py<PyAny>,
}

impl Input {
    fn dense<'py>(&self, value: &Bound<'py, PyAny>) -> PyResult<Dense<'py>> {
        if let Some(array) = self.elements.admit(value) {
            return Ok(array);
        }
        let refusal = || RuntimeError::InputKind { name: self.port.name.clone(), expected: self.port.type_text() };
        self.elements.admit(&self.conform.bind(value.py()).call1((value,))?).ok_or_else(|| raise(refusal()))
    }

    fn datum(&self, value: Option<&Bound<PyAny>>) -> PyResult<Datum> {
        let tensor = |value: &Bound<PyAny>| Ok(self.dense(value)?.to_tensor()?.into());
        match value {
            None => Ok(Datum::Optional(None)),
            Some(items) if self.port.sequence => {
                items.try_iter()?.map(|item| tensor(&item?)).collect::<PyResult<_>>().map(Datum::Sequence)
            }
            Some(value) => tensor(value),
        }
    }
}

struct Output {
    name: String,
    elements: Elements,
    /// Makes what the caller gets of an array, where that is something else.
    finish: Option<Py<PyAny>>,
}

impl Output {
    fn finish<'py>(&self, array: Dense<'py>) -> PyResult<Bound<'py, PyAny>> {
        let array = array.into_any();
        match &self.finish {
            Some(finish) => finish.bind(array.py()).call1((array,)),
            None => Ok(array),
        }
    }

    fn value<'py>(&self, py: Python<'py>, datum: &Datum) -> PyResult<Bound<'py, PyAny>> {
        match datum {
            Datum::Tensor(tensor) => self.finish(self.elements.copy_tensor(py, tensor)?),
            Datum::Sequence(items) => {
                let items: Vec<_> = items.iter().map(|item| self.value(py, item)).collect::<PyResult<_>>()?;
                Ok(PyList::new(py, items)?.into_any())
            }
            Datum::Optional(Some(content)) => self.value(py, content),
            Datum::Optional(None) => Ok(py.None().into_bound(py)),
        }
    }
}
