// A library whose code shows nothing of the arguments that it hands on.
long (*target)(void);
long handed_on;

long hands_on(void) { return handed_on++, target(); }
