# coldpress bindings julia && julia main.jl
include("Coldpress.jl")

model = Coldpress.Model("model.so")
flowers = [5.1 3.5 1.4 0.2; 6.7 3.0 5.2 2.3]

for chances in eachrow(model(flowers))
    println(join(chances, " "))
end
