# `test_bindings.py` says what the libraries compute.
include("Coldpress.jl")
using .Coldpress: Model, ModelError

function refused(status, words, action, arguments...; options...)
    error = try action(arguments...; options...) catch error; error end
    @assert error isa ModelError && error.status == status && occursin(words, error.message) error
end

model = Model("cube.so"; threads=2, prefix="mine")
cube = [6i + 3j + k for i in 0:1, j in 0:1, k in 0:2]
outputs = model(cube, [4, 0], 2)
@assert size(model(zeros(5000, 2, 3), zeros(Int, 5000), 2)[1]) == (5000, 3)
@assert outputs == ([406 408 410; 18 20 22], 66, []) && outputs isa Tuple{Matrix{Float32},Float32,Vector{Float32}}
@assert model(view(cube, :, :, :), 4:-4:0, 2) == outputs && occursin("\"cube\"", model.description)

refused(4, "index 5", model, cube, [5, 0], 2)
refused(3, "'cube'", model, zeros(3, 2, 2), [4, 0], 2)
refused(3, "9 dimensions", model, zeros(ones(Int, 9)...), [4, 0], 2)
refused(2, "'index'", model, cube, [0.5, 0], 2)
refused(1, "3 inputs", model)
refused(1, "prefix", Model, "cube.so")
refused(1, "missing.so", Model, "missing.so")
refused(1, "not a whole", Model, "truncated.so")
refused(6, "cube.h: ", Model, "cube.so"; weights="cube.h", prefix="mine")
@assert all(task -> fetch(task) == outputs, [Threads.@spawn model(cube, [4, 0], 2) for _ in 1:400])
close(model), close(model)
refused(1, "closed", model, cube, [4, 0], 2)

types = Model("kinds.so")
mv("later.so", "kinds.so"; force=true)
@assert Model("kinds.so"; weights="cube.so.weights", prefix="mine")(cube, [4, 0], 2) == outputs
GC.gc()
kinds = Float32, Float64, Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64
given = Any[([typemin(kind), typemax(kind)] for kind in kinds)..., Float16[1, -2.5]]
found = types(given..., [1.003, -2.499])
@assert all(n -> found[n] == reverse(given[n]) && typeof(found[n]) == typeof(given[n]), 1:12)
@assert found[13] == [-2.5, 1] && found[14] == [2, -5]
println("checked")
