#include "failure.h"

#include <stdarg.h>
#include <stdio.h>

#include "model.h"

static _Thread_local char message[1024];

bool fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return false;
}

const char *model_last_error(void) { return message; }
