"""
Runs a library that Coldpress exported.

    model = Coldpress.Model("model.so")
    logits = model(images)

An array has the dimensions that it has in Python, in the same order: `x[i, j]` here is `x[i - 1, j - 1]` there.
"""
module Coldpress

using Libdl

"`status` is the C interface's."
struct ModelError <: Exception
    status::Int
    message::String
end

Base.showerror(io::IO, error::ModelError) = print(io, "Coldpress: ", error.message)

const BAD_ARGUMENT, BAD_TYPE, BAD_WEIGHTS, NOT_RESERVED = 1, 2, 6, 8
const BFLOAT16 = 16  # Julia lacks it, so it is taken and given as Float32
const TYPES = Dict(
    1 => Float32, 2 => UInt8, 3 => Int8, 4 => UInt16, 5 => Int16, 6 => Int32, 7 => Int64, 9 => Bool, 10 => Float16,
    11 => Float64, 12 => UInt32, 13 => UInt64, BFLOAT16 => UInt16,
)
const FUNCTIONS = (
    :interface_version, :description, :input_count, :output_count, :describe_input, :create, :run, :reserve,
    :last_error, :free,
)

struct Tensor
    dtype::Int64
    rank::Int64
    shape::NTuple{8,Int64}
    bytes::Int64
    data::Ptr{Cvoid}
end

"One instance. Calls from several tasks take turns; make one for each to run them at once. `description` is JSON."
mutable struct Model
    const library::Ptr{Cvoid}
    const c::NamedTuple{FUNCTIONS,NTuple{length(FUNCTIONS),Ptr{Cvoid}}}
    const description::String
    const lock::ReentrantLock
    instance::Ptr{Cvoid}
end

"Loading a truncated library would crash. Its table of sections comes last."
function iswhole(path)
    isfile(path) && filesize(path) >= 64 || return false
    head = reinterpret(UInt64, read(path, 64))
    return head[1] % UInt32 == 0x464c457f && head[6] + 64 * (head[8] >> 32 & 0xffff) <= filesize(path)
end

function opened(path)
    iswhole(path) || throw(ModelError(BAD_ARGUMENT, "$path: this is not a whole shared library"))
    # For a name that it has seen, dlopen gives back the file that was there before. So the name spells the inode.
    name = "/" * replace(string(stat(path).inode, base=2), '0' => "/", '1' => "./") * abspath(path)
    library = dlopen(name, RTLD_NOW | RTLD_LOCAL; throw_error=false)
    library === nothing && throw(ModelError(BAD_ARGUMENT, "$path: it cannot be loaded here; it may be for another target"))
    return library
end

lasterror(c, instance) = unsafe_string(ccall(c.last_error, Cstring, (Ptr{Cvoid},), instance))

"A side file of `weights` is looked for beside the library. With `threads` 0, all are used."
function Model(path::AbstractString; weights=nothing, threads::Integer=0, prefix::AbstractString="coldpress")
    library = opened(path)
    try
        c = map(NamedTuple{FUNCTIONS}(FUNCTIONS)) do name
            found = dlsym(library, "$(prefix)_$name"; throw_error=false)
            fault = "$path: $(prefix)_$name is not in it; give the prefix that it was exported with"
            found === nothing ? throw(ModelError(BAD_ARGUMENT, fault)) : found
        end
        version = ccall(c.interface_version, Int32, ())
        version == 1 || throw(ModelError(BAD_ARGUMENT, "the library has another version of the interface"))
        description, place = unsafe_string(ccall(c.description, Cstring, ())), Ref(C_NULL)
        create(file) = ccall(c.create, Int32, (Ref{Ptr{Cvoid}}, Cstring, Int32), place, file, threads)
        status = create(something(weights, C_NULL))
        if status == BAD_WEIGHTS && weights === nothing
            weights = "$path.weights"
            status = create(weights)
        end
        status == 0 || throw(ModelError(status, (status == BAD_WEIGHTS ? "$weights: " : "") * lasterror(c, C_NULL)))
        return finalizer(release, Model(library, c, description, ReentrantLock(), place[]))
    catch
        dlclose(library)
        rethrow()
    end
end

function release(model::Model)
    model.instance == C_NULL && return
    ccall(model.c.free, Int32, (Ptr{Cvoid},), model.instance)
    model.instance = C_NULL
    dlclose(model.library)
    return
end

"Ends its threads and frees its memory now, and not when it is collected."
Base.close(model::Model) = lock(() -> release(model), model.lock)

"Reversing the dimensions turns Julia's order of elements into C's, and back."
reversed(array) = ndims(array) > 1 ? permutedims(array, ndims(array):-1:1) : array

function narrowed(value::Float32)
    bits = reinterpret(UInt32, value)
    return isnan(value) ? 0x7fc0 : ((bits + 0x7fff + (bits >> 16 & 0x1)) >> 16) % UInt16
end

"Numbers are converted to any float, and to any integer type that holds them."
function packed(model, number, input)
    wanted, name = Ref{Tensor}(), Ref{Cstring}()
    ccall(model.c.describe_input, Int32, (Int32, Ref{Tensor}, Ref{Cstring}), number - 1, wanted, name)
    dtype, array = wanted[].dtype, reversed(input isa Number ? fill(input) : input)
    kind = dtype == BFLOAT16 ? Float32 : TYPES[dtype]
    values = try
        vec(convert(Array{kind}, array))
    catch error
        error isa Union{InexactError,MethodError} || rethrow()
        throw(ModelError(BAD_TYPE, "the input '$(unsafe_string(name[]))' has a value that $kind cannot hold"))
    end
    data = dtype == BFLOAT16 ? narrowed.(values) : values
    return Tensor(dtype, ndims(input), ntuple(axis -> size(input, axis), 8), sizeof(data), pointer(data)), data
end

function unpacked(tensor::Tensor)
    array = Array{TYPES[tensor.dtype]}(undef, reverse(tensor.shape[1:tensor.rank]))
    GC.@preserve array unsafe_copyto!(Ptr{UInt8}(pointer(array)), Ptr{UInt8}(tensor.data), tensor.bytes)
    values = tensor.dtype == BFLOAT16 ? map(bits -> reinterpret(Float32, UInt32(bits) << 16), array) : array
    return tensor.rank == 0 ? values[] : reversed(values)
end

function call(model::Model, inputs::Vector{Any})
    model.instance == C_NULL && throw(ModelError(BAD_ARGUMENT, "the model has been closed"))
    c, count = model.c, ccall(model.c.input_count, Int32, ())
    length(inputs) == count || throw(ModelError(BAD_ARGUMENT, "the model has $count inputs, not $(length(inputs))"))
    kept = Any[packed(model, number, input) for (number, input) in enumerate(inputs)]
    ins, outs = Tensor[first(each) for each in kept], Vector{Tensor}(undef, ccall(c.output_count, Int32, ()))
    run() = ccall(
        c.run, Int32, (Ptr{Cvoid}, Ptr{Tensor}, Int32, Ptr{Tensor}, Int32), model.instance, ins, count, outs, length(outs)
    )
    GC.@preserve kept model begin
        status = run()
        if status == NOT_RESERVED
            status = ccall(c.reserve, Int32, (Ptr{Cvoid}, Ptr{Tensor}, Int32), model.instance, ins, count)
            status = status == 0 ? run() : status
        end
        status == 0 || throw(ModelError(status, lasterror(c, model.instance)))
        return length(outs) == 1 ? unpacked(outs[1]) : Tuple(unpacked(each) for each in outs)
    end
end

"One array, or a tuple if the model has several outputs."
(model::Model)(inputs::Union{AbstractArray,Number}...) = lock(() -> call(model, Any[inputs...]), model.lock)

end
