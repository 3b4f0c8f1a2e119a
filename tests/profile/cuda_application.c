// Launches `copy(int)` for 1, 2 and 3 microseconds, among launches that must not be taken for them.

int cuInit(unsigned flags);
void double_launch(const char* symbol, unsigned microseconds, char how);

int main(void) {
    cuInit(0);
    double_launch("_Z4copyi", 1, 'r');
    double_launch("_Z4copyi", 50, 'f');
    double_launch("fill", 9, 'r');
    double_launch("_Z4copyi", 60, 'g');
    double_launch("_Z4copyi", 2, 'r');
    double_launch("_Z4copyi", 3, 'r');
}
