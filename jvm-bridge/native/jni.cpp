// The core, for the JVM: the native methods of Native.java.
#include <fcntl.h>
#include <jni.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>
#include <utility>

#include "executable.hpp"

using namespace bigdl;

namespace {

// A mapped .bir, with the Programs that have been asked for so far.
class Model {
public:
    explicit Model(const std::string& path) {
        int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
        size_ = lseek(file, 0, SEEK_END);
        void* at = mmap(nullptr, size_, PROT_READ, MAP_SHARED, file, 0);
        close(file);
        if (at == MAP_FAILED) throw Error("the model's file cannot be mapped");
        data_ = static_cast<char*>(at);
    }
    Model(const Model&) = delete;
    ~Model() { munmap(data_, size_); }

    // `blocks` holds the offset and size of the Program's text, then of each of its constants.
    const Executable& executable(const Dims& blocks) {
        std::lock_guard lock(mutex_);
        std::unique_ptr<Executable>& found = executables_[blocks];
        if (!found) {
            const Bytes text = block(blocks.at(0), blocks.at(1));
            std::vector<Bytes> constants;
            for (size_t i = 2; i < blocks.size(); i += 2)
                constants.push_back(block(blocks[i], blocks.at(i + 1)));
            const std::string program(text.data, text.size);
            found = std::make_unique<Executable>(store_, program, constants, 1);
            madvise(data_, size_, MADV_DONTNEED);  // weights that are now packed are not read again
        }
        return *found;
    }

    Store& store() { return *store_; }

private:
    Bytes block(int64_t offset, int64_t size) const {
        require(offset >= 0 && offset % 64 == 0 && size >= 0 && size <= size_ - offset,
                "a block lies outside the file");
        return {data_ + offset, size};
    }

    char* data_;
    int64_t size_;
    std::mutex mutex_;
    std::shared_ptr<Store> store_ = std::make_shared<Store>();
    std::map<Dims, std::unique_ptr<Executable>> executables_;
};

// A model lives for as long as Java holds a Handle to it.
using Handle = std::shared_ptr<Model>;
std::mutex models_mutex;
std::map<std::string, std::weak_ptr<Model>> models;

// Java gets every failure as an exception.
template <class Work>
jlong guarded(JNIEnv* env, Work work) {
    try {
        return reinterpret_cast<jlong>(work());
    } catch (const std::exception& error) {
        if (!env->ExceptionCheck())
            env->ThrowNew(env->FindClass("java/lang/IllegalStateException"), error.what());
        return 0;
    }
}

std::string text_of(JNIEnv* env, jbyteArray bytes) {
    std::string text(env->GetArrayLength(bytes), 0);
    env->GetByteArrayRegion(bytes, 0, text.size(), reinterpret_cast<jbyte*>(text.data()));
    return text;
}

// Native copies of some rows of Java's arrays. Pinning those would hold up the garbage collector.
class Rows {
public:
    // Each array has room for `capacity` rows, of which `count` from `first` on are wanted.
    Rows(JNIEnv* env, Store& store, jobjectArray arrays, const Dims& pass_bytes, int64_t pass_rows,
         int capacity, int first, int count)
        : env_(env), store_(store) {
        const char* mismatch = "its ports are not the model's";
        require(std::ssize(pass_bytes) == env->GetArrayLength(arrays), mismatch);
        if (env->EnsureLocalCapacity(pass_bytes.size())) throw std::bad_alloc();
        size_t total = 0;
        for (size_t i = 0; i < pass_bytes.size(); ++i) {
            auto array = static_cast<jbyteArray>(env->GetObjectArrayElement(arrays, i));
            const int64_t row_bytes = env->GetArrayLength(array) / capacity;
            require(row_bytes * pass_rows == pass_bytes[i], mismatch);
            starts_.emplace_back(array, row_bytes * first);
            bytes.push_back({nullptr, row_bytes * count});
            total += whole_lines(bytes[i].size);
        }
        memory_ = store.take_arena(total);  // fresh pages would cost more than the copy
        char* next = memory_->data();
        for (Bytes& part : bytes) part.data = std::exchange(next, next + whole_lines(part.size));
    }
    ~Rows() { store_.give_back(std::move(memory_)); }

    // `region` is JNI's function to get or to set a part of an array.
    template <class Region>
    void copy(Region region) {
        for (size_t i = 0; i < bytes.size(); ++i)
            (env_->*region)(starts_[i].first, starts_[i].second, bytes[i].size,
                            reinterpret_cast<jbyte*>(bytes[i].data));
    }

    std::vector<Bytes> bytes;

private:
    JNIEnv* env_;
    Store& store_;
    std::vector<std::pair<jbyteArray, jsize>> starts_;
    std::unique_ptr<Pages> memory_;
};

}  // namespace

extern "C" {

JNIEXPORT jlong Java_bigdl_ir_Native_open(JNIEnv* env, jclass, jbyteArray digest, jbyteArray path) {
    return guarded(env, [&]() -> Handle* {
        std::lock_guard lock(models_mutex);
        std::erase_if(models, [](const auto& entry) { return entry.second.expired(); });
        std::weak_ptr<Model>& known = models[text_of(env, digest)];
        Handle model = known.lock();
        if (!model && path) known = model = std::make_shared<Model>(text_of(env, path));
        return model ? new Handle(model) : nullptr;
    });
}

JNIEXPORT void Java_bigdl_ir_Native_close(JNIEnv*, jclass, jlong model) {
    delete reinterpret_cast<Handle*>(model);
}

JNIEXPORT jlong Java_bigdl_ir_Native_executable(JNIEnv* env, jclass, jlong model,
                                                jlongArray blocks) {
    return guarded(env, [&] {
        Dims numbers(env->GetArrayLength(blocks));
        env->GetLongArrayRegion(blocks, 0, numbers.size(), numbers.data());
        return &(*reinterpret_cast<Handle*>(model))->executable(numbers);
    });
}

JNIEXPORT void Java_bigdl_ir_Native_run(JNIEnv* env, jclass, jlong model, jlong address,
                                        jobjectArray inputs, jobjectArray outputs, jintArray faults,
                                        jint first, jint count, jint workers) {
    guarded(env, [&] {
        const auto* executable = reinterpret_cast<const Executable*>(address);
        const Program& program = executable->program();
        const int capacity = env->GetArrayLength(faults);
        require(first >= 0 && count > 0 && count <= capacity - first && count % program.rows == 0,
                "its rows are not the model's");
        Store& store = (*reinterpret_cast<Handle*>(model))->store();
        Rows from(env, store, inputs, program.input_bytes, program.rows, capacity, first, count);
        Rows to(env, store, outputs, program.output_bytes, program.rows, capacity, first, count);
        std::vector<int32_t> codes(count);
        from.copy(&JNIEnv::GetByteArrayRegion);
        executable->run(from.bytes, to.bytes, codes.data(), 0, count / program.rows, workers);
        to.copy(&JNIEnv::SetByteArrayRegion);
        env->SetIntArrayRegion(faults, first, count, codes.data());
        return executable;
    });
}

}  // extern "C"
