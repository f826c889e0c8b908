// What users' C takes from the standard headers, which NVRTC lacks. None is a macro, so that a
// user's own definition can shadow it.

//: M_E M_LOG2E M_LOG10E M_LN2 M_LN10 M_SQRT2 M_SQRT1_2
constexpr double M_E = 2.718281828459045, M_LOG2E = 1.4426950408889634, M_LOG10E = 0.4342944819032518;
constexpr double M_LN2 = 0.6931471805599453, M_LN10 = 2.302585092994046;
constexpr double M_SQRT2 = 1.4142135623730951, M_SQRT1_2 = M_SQRT2 / 2;

//: M_PI M_PI_2 M_PI_4 M_1_PI M_2_PI M_2_SQRTPI
constexpr double M_PI = 3.141592653589793, M_PI_2 = M_PI / 2, M_PI_4 = M_PI / 4;
constexpr double M_1_PI = 1 / M_PI, M_2_PI = 2 / M_PI, M_2_SQRTPI = 1.1283791670955126;

//: INFINITY NAN HUGE_VAL HUGE_VALF
constexpr float INFINITY = __builtin_bit_cast(float, 0x7f800000), HUGE_VALF = INFINITY;
constexpr float NAN = __builtin_bit_cast(float, 0x7fc00000);
constexpr double HUGE_VAL = INFINITY;

//: FLT_MAX FLT_MIN FLT_EPSILON DBL_MAX DBL_MIN DBL_EPSILON
constexpr float FLT_MAX = 0x1.fffffep127f, FLT_MIN = 0x1p-126f, FLT_EPSILON = 0x1p-23f;
constexpr double DBL_MAX = 0x1.fffffffffffffp1023, DBL_MIN = 0x1p-1022, DBL_EPSILON = 0x1p-52;

//: INT_MAX INT_MIN UINT_MAX LLONG_MAX LLONG_MIN ULLONG_MAX
constexpr int INT_MAX = 0x7fffffff, INT_MIN = -INT_MAX - 1;
constexpr unsigned UINT_MAX = ~0u;
constexpr long long LLONG_MAX = 0x7fffffffffffffff, LLONG_MIN = -LLONG_MAX - 1;
constexpr unsigned long long ULLONG_MAX = ~0ull;

//: int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t
typedef i8 int8_t; typedef i16 int16_t; typedef i32 int32_t; typedef i64 int64_t;
typedef u8 uint8_t; typedef u16 uint16_t; typedef u32 uint32_t; typedef u64 uint64_t;

//: called
// Through a pointer, or the assembler would take all such functions together, in far more time.
template <class Body, class... Kept> __device__ __noinline__ void call_body(const Body& body, Kept*... kept) { body(kept...); }
template <class Body, class... Kept> __device__ void called(const Body& body, Kept*... kept) {
    void (*volatile function)(const Body&, Kept*...) = call_body<Body, Kept...>;
    function(body, kept...);
}
