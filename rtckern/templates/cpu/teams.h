// On the CPU a compiled loop has no teams: each core takes a stretch of its outermost loop.

//: Cores
struct Cores {
    i64 first_block, end_block, blocks;

    i64 start(i64 count) const { return __int128(count) * first_block / blocks; }
    i64 end(i64 count) const { return __int128(count) * end_block / blocks; }
    i64 number_of_team(int) const { return first_block; }
    int lane() const { return 0; }
    template <class T, class Combine> T total(T value, Combine) const { return value; }
};

//: Timer
struct Timer {
    bool has_run_out() { return true; }
};
