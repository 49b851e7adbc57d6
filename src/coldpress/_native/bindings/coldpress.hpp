// Runs a library that Coldpress exported, from C++17.
//
//     coldpress::Model model(COLDPRESS_LINKED(coldpress));  // or model("model.so"), if it is not linked in
//     std::vector<float> logits = model({{pixels, {1, 3, 224, 224}}})[0].values<float>();
#ifndef COLDPRESS_HPP
#define COLDPRESS_HPP

#include <algorithm>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "coldpress_loader.h"

namespace coldpress {

struct Error : std::runtime_error {
    Error(int32_t status, const std::string &message) : runtime_error(message), status(coldpress_status(status)) {}
    coldpress_status status;
};

// C++17 has no floats of 16 bits, so these hold their bits.
struct Float16 { uint16_t bits; };
struct BFloat16 { uint16_t bits; };

template <class T> constexpr coldpress_dtype dtype_of() {
    if constexpr (std::is_same_v<T, float>) return COLDPRESS_FLOAT32;
    else if constexpr (std::is_same_v<T, double>) return COLDPRESS_FLOAT64;
    else if constexpr (std::is_same_v<T, Float16>) return COLDPRESS_FLOAT16;
    else if constexpr (std::is_same_v<T, BFloat16>) return COLDPRESS_BFLOAT16;
    else if constexpr (std::is_same_v<T, bool>) return COLDPRESS_BOOL;
    else {
        static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "a tensor cannot hold this type");
        constexpr bool is_signed = std::is_signed_v<T>;
        if (sizeof(T) == 1) return is_signed ? COLDPRESS_INT8 : COLDPRESS_UINT8;
        if (sizeof(T) == 2) return is_signed ? COLDPRESS_INT16 : COLDPRESS_UINT16;
        if (sizeof(T) == 4) return is_signed ? COLDPRESS_INT32 : COLDPRESS_UINT32;
        return is_signed ? COLDPRESS_INT64 : COLDPRESS_UINT64;
    }
}

// It owns its elements, which are packed with the last dimension innermost.
class Tensor {
public:
    template <class T> Tensor(const T *values, size_t count, std::vector<int64_t> shape)
        : dtype_(dtype_of<T>()), shape_(std::move(shape)), bytes_(as_bytes(values), as_bytes(values + count)) {}

    template <class T> Tensor(const std::vector<T> &values, std::vector<int64_t> shape)
        : Tensor(values.data(), values.size(), std::move(shape)) {}

    Tensor(const std::vector<bool> &values, std::vector<int64_t> shape)
        : dtype_(COLDPRESS_BOOL), shape_(std::move(shape)), bytes_(values.begin(), values.end()) {}

    explicit Tensor(const coldpress_tensor &view)
        : dtype_(coldpress_dtype(view.dtype)), shape_(view.shape, view.shape + view.rank),
          bytes_(as_bytes(view.data), as_bytes(view.data) + view.bytes) {}

    coldpress_dtype dtype() const { return dtype_; }
    const std::vector<int64_t> &shape() const { return shape_; }

    template <class T> std::vector<T> values() const {
        if (dtype_of<T>() != dtype_) throw Error(COLDPRESS_BAD_TYPE, "the tensor is of type " + std::to_string(dtype_));
        if constexpr (std::is_same_v<T, bool>) return {bytes_.begin(), bytes_.end()};
        else {
            std::vector<T> result(bytes_.size() / sizeof(T));
            std::copy(bytes_.begin(), bytes_.end(), reinterpret_cast<unsigned char *>(result.data()));
            return result;
        }
    }

    coldpress_tensor view() const {
        coldpress_tensor result{dtype_, int64_t(shape_.size()), {}, int64_t(bytes_.size()), bytes_.data()};
        std::copy_n(shape_.begin(), std::min<size_t>(shape_.size(), COLDPRESS_MAX_RANK), result.shape);
        return result;
    }

private:
    static const unsigned char *as_bytes(const void *place) { return static_cast<const unsigned char *>(place); }

    coldpress_dtype dtype_;
    std::vector<int64_t> shape_;
    std::vector<unsigned char> bytes_;
};

// One instance. Calls from several threads take turns; make one for each thread to run them at once.
class Model {
public:
    // A side file of `weights` is looked for beside the library. With `threads` 0, all are used.
    explicit Model(const std::string &path, const char *weights = nullptr, int threads = 0, const char *prefix = nullptr) {
        check(coldpress_open(&state().session, path.c_str(), weights, threads, prefix));
    }

    explicit Model(coldpress_functions linked, const char *weights = nullptr, int threads = 0) {
        check(coldpress_attach(&state().session, linked, weights, threads));
    }

    // JSON, with the inputs, the outputs and the range of each free size.
    std::string description() const { return state().session.functions.description(); }

    std::vector<Tensor> operator()(const std::vector<Tensor> &inputs) {
        std::vector<coldpress_tensor> views;
        for (const Tensor &input : inputs) views.push_back(input.view());
        std::lock_guard<std::mutex> turn(state().mutex);
        coldpress_session &session = state().session;
        check(coldpress_call(&session, views.data(), int32_t(views.size())));
        return std::vector<Tensor>(session.outputs, session.outputs + session.output_count);
    }

private:
    struct State {
        coldpress_session session{};
        std::mutex mutex;
        ~State() { coldpress_close(&session); }
    };

    State &state() const { return state_ ? *state_ : throw Error(COLDPRESS_BAD_ARGUMENT, "the model has been moved"); }

    void check(int32_t status) const {
        if (status) throw Error(status, state().session.error);
    }

    std::unique_ptr<State> state_ = std::make_unique<State>();
};

}  // namespace coldpress

#endif
