/* Loads a SavedModel as TF Serving does and runs it once, with no Python in the process.
 *
 *   serve VERSION_DIR ROWS [f|i|s TENSOR COLUMNS VALUE...]... [o TENSOR]...
 *
 * f, i and s feed floats, 64-bit integers and strings; COLUMNS 0 makes a vector. Each o prints a line of floats.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

static void check(TF_Status *status) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

static TF_Output find(TF_Graph *graph, char *name) {
  char *colon = strrchr(name, ':');
  *colon = 0;
  return (TF_Output){TF_GraphOperationByName(graph, name), atoi(colon + 1)};
}

static TF_Tensor *tensor_of(char kind, int64_t rows, int64_t columns, char ***words) {
  int64_t shape[] = {rows, columns}, count = rows * (columns ? columns : 1);
  TF_DataType type = kind == 'f' ? TF_FLOAT : kind == 'i' ? TF_INT64 : TF_STRING;
  size_t size = kind == 's' ? sizeof(TF_TString) : TF_DataTypeSize(type);
  TF_Tensor *tensor = TF_AllocateTensor(type, shape, columns ? 2 : 1, count * size);
  void *data = TF_TensorData(tensor);
  for (int64_t i = 0; i < count; i++) {
    char *word = *(*words)++;
    if (kind == 'f') ((float *)data)[i] = strtof(word, NULL);
    if (kind == 'i') ((int64_t *)data)[i] = strtoll(word, NULL, 10);
    if (kind == 's') {
      TF_TString_Init((TF_TString *)data + i);
      TF_TString_Copy((TF_TString *)data + i, word, strlen(word));
    }
  }
  return tensor;
}

int main(int argc, char **argv) {
  TF_Status *status = TF_NewStatus();
  TF_Graph *graph = TF_NewGraph();
  const char *tag = "serve";
  TF_Session *session =
      TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag, 1, graph, NULL, status);
  check(status);

  TF_Output inputs[argc], outputs[argc];
  TF_Tensor *fed[argc], *fetched[argc];
  int n_inputs = 0, n_outputs = 0;
  for (char **words = argv + 3; *words;) {
    char kind = **words++;
    TF_Output place = find(graph, *words++);
    if (kind == 'o') {
      outputs[n_outputs++] = place;
      continue;
    }
    int columns = atoi(*words++);
    inputs[n_inputs] = place;
    fed[n_inputs++] = tensor_of(kind, atoi(argv[2]), columns, &words);
  }
  TF_SessionRun(session, NULL, inputs, fed, n_inputs, outputs, fetched, n_outputs, NULL, 0, NULL, status);
  check(status);
  for (int i = 0; i < n_outputs; i++) {
    float *values = TF_TensorData(fetched[i]);
    for (int64_t j = 0; j < TF_TensorElementCount(fetched[i]); j++) printf("%.9g ", values[j]);
    printf("\n");
  }
  return 0;
}
