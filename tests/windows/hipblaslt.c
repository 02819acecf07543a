/* Stands in for libhipblaslt.dll. It logs and obeys an override file as the library does, and only sleeps for a GEMM.
   With RUNTIME it is amdhip64_7.dll instead, which the library needs, and which ROCm's wheels keep in another folder. */
#include <windows.h>

#ifdef RUNTIME
__declspec(dllexport) void occupy(int ms) { Sleep(ms); }
#else
#include <process.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REVISION "4d62e135-dirty"
#define SLOW 140220
__declspec(dllimport) void occupy(int ms);

__declspec(dllexport) int hipblasLtCreate(void **handle) { return *handle = handle, 0; }
__declspec(dllexport) int hipblasLtGetVersion(void *handle, int *version) { return *version = 100200, 0; }
__declspec(dllexport) int hipblasLtGetGitRevision(void *handle, char *revision) { return strcpy(revision, REVISION), 0; }

static int overridden(int m, int n, int k, int index) {
    char line[1024], start[64], *path = getenv("HIPBLASLT_TUNING_OVERRIDE_FILE");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file) return index;
    sprintf(start, "T,N,0,1,%d,%d,%d,", m, n, k);
    if (fgets(line, sizeof line, file) && !strcmp(line, "Git Version: " REVISION "\n"))
        while (fgets(line, sizeof line, file)) {
            char *field = strstr(line, start) == line ? line : NULL;
            for (int at = 0; field && at < 34; at++) field = strchr(field + 1, ',');
            if (field) index = atoi(field + 1);
        }
    fclose(file);
    return index;
}

static FILE *bench_log(void) {
    static FILE *file;
    char path[1024], *mask = getenv("HIPBLASLT_LOG_MASK"), *name = getenv("HIPBLASLT_LOG_FILE"), *id;
    if (file || !mask || !(atoi(mask) & 32)) return file;
    if (!name) return stderr;
    if ((id = strstr(name, "%i"))) sprintf(path, "%.*s%d%s", (int)(id - name), name, _getpid(), id + 2);
    return file = fopen(id ? path : name, "w");
}

/* `index` is what the heuristic would choose in this process. */
__declspec(dllexport) void multiply(int m, int n, int k, int index) {
    FILE *log = bench_log();
    index = overridden(m, n, k, index);
    if (log) {
        fprintf(log, "hipblaslt-bench --api_method c -m %d -n %d -k %d --lda %d --ldb %d --ldc %d --ldd %d  --stride_a 0"
                " --stride_b 0 --stride_c 0 --stride_d 0  --alpha 1.000000 --beta 0.000000 --transA T --transB N"
                " --batch_count 1  --a_type f32_r --b_type f32_r --c_type f32_r --d_type f32_r --scale_type f32_r"
                " --compute_type f32_r --algo_method index --solution_index %d --activation_type none\n",
                m, n, k, k, k, m, m, index);
        fflush(log);
    }
    occupy(k < 5120 ? 0 : index == SLOW ? 30 : 15);
}
#endif
