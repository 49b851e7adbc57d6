// `test_bindings.py` says what the libraries compute.
#include <cassert>
#include <cstdio>
#include <limits>
#include <thread>

#include "coldpress.hpp"

using namespace coldpress;
using Floats = std::vector<float>;
using Shape = std::vector<int64_t>;

template <class Action> void refused(coldpress_status status, const char *words, Action action) {
    try {
        action();
        assert(!"it was not refused");
    } catch (const Error &error) {
        assert(error.status == status && strstr(error.what(), words));
    }
}

template <class T> Tensor ends() { return {std::vector<T>{std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max()}, {2}}; }

template <class T> bool is_flipped(const Tensor &tensor) {
    return tensor.values<T>() == std::vector<T>{std::numeric_limits<T>::max(), std::numeric_limits<T>::lowest()};
}

int main() {
    Model model("cube.so", nullptr, 2, "mine");
    Tensor cube(Floats{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {2, 2, 3}), index(Shape{4, 0}, {2}), scale(Floats{2}, {});
    auto outputs = model({cube, index, scale});
    assert(model({{Floats(30000), {5000, 2, 3}}, {Shape(5000), {5000}}, scale})[0].shape() == (Shape{5000, 3}));
    assert(outputs[0].values<float>() == (Floats{406, 408, 410, 18, 20, 22}) && outputs[0].shape() == (Shape{2, 3}));
    assert(outputs[1].values<float>() == Floats{66} && outputs[1].shape().empty() && outputs[2].shape() == Shape{0});
    assert(model.description().find("\"cube\"") != std::string::npos);

    refused(COLDPRESS_BAD_INDEX, "index 5", [&] { model({cube, {Shape{5, 0}, {2}}, scale}); });
    refused(COLDPRESS_BAD_SHAPE, "'cube'", [&] { model({{Floats(12), {2, 3, 2}}, index, scale}); });
    refused(COLDPRESS_BAD_SHAPE, "bytes", [&] { model({{Floats(11), {2, 2, 3}}, index, scale}); });
    refused(COLDPRESS_BAD_SHAPE, "9 dimensions", [&] { model({{Floats(1), Shape(9, 1)}, index, scale}); });
    refused(COLDPRESS_BAD_TYPE, "'index'", [&] { model({cube, cube, scale}); });
    refused(COLDPRESS_BAD_TYPE, "type 1", [&] { cube.values<int>(); });
    refused(COLDPRESS_BAD_ARGUMENT, "3 inputs", [&] { model({}); });
    refused(COLDPRESS_BAD_ARGUMENT, "prefix", [] { Model("cube.so"); });
    refused(COLDPRESS_BAD_ARGUMENT, "missing.so", [] { Model("missing.so"); });
    refused(COLDPRESS_BAD_ARGUMENT, "not a whole", [] { Model("truncated.so"); });
    refused(COLDPRESS_BAD_WEIGHTS, "cube.h: ", [] { Model("cube.so", "cube.h", 0, "mine"); });

    auto work = [&] {
        for (int turn = 0; turn < 200; turn++) assert(model({cube, index, scale})[1].values<float>()[0] == 66);
    };
    std::thread other(work);
    work(), other.join();
    Model moved = std::move(model);
    refused(COLDPRESS_BAD_ARGUMENT, "moved", [&] { model({cube, index, scale}); });

    Model types("kinds.so");
    assert(!rename("later.so", "kinds.so") && Model("kinds.so", "cube.so.weights", 1, "mine")({cube, index, scale}).size() == 3);
    auto all = types({
        ends<float>(), ends<double>(), ends<bool>(), ends<int8_t>(), ends<int16_t>(), ends<int32_t>(), ends<int64_t>(),
        ends<uint8_t>(), ends<uint16_t>(), ends<uint32_t>(), ends<uint64_t>(),
        {std::vector<Float16>{{0x3c00}, {0xc100}}, {2}}, {std::vector<BFloat16>{{0x3f80}, {0xc020}}, {2}},
    });
    assert(is_flipped<float>(all[0]) && is_flipped<double>(all[1]) && is_flipped<bool>(all[2]) && is_flipped<int8_t>(all[3]));
    assert(is_flipped<int16_t>(all[4]) && is_flipped<int32_t>(all[5]) && is_flipped<int64_t>(all[6]));
    assert(is_flipped<uint8_t>(all[7]) && is_flipped<uint16_t>(all[8]) && is_flipped<uint32_t>(all[9]));
    assert(is_flipped<uint64_t>(all[10]) && all[11].values<Float16>()[0].bits == 0xc100);
    assert(all[12].values<BFloat16>()[0].bits == 0xc020 && all[13].values<float>() == (Floats{2, -5}));
    std::puts("checked");
}
