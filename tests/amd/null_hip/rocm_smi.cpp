// A null rocm_smi. Both benches abort unless it starts and knows HIP's GPU.
#include <cstdint>

constexpr int SUCCESS = 0, NOT_SUPPORTED = 2;

extern "C" {
int rsmi_init(uint64_t) { return SUCCESS; }
int rsmi_num_monitor_devices(uint32_t *count) { return *count = 1, SUCCESS; }
int rsmi_dev_pci_id_get(uint32_t, uint64_t *address) { return *address = 5 << 8, SUCCESS; }
int rsmi_dev_metrics_xcd_counter_get(uint32_t, uint16_t *count) { return *count = 1, SUCCESS; }
int rsmi_dev_gpu_clk_freq_get(uint32_t, int, void *) { return NOT_SUPPORTED; }
int rsmi_dev_gpu_metrics_info_get(uint32_t, void *) { return NOT_SUPPORTED; }
int rsmi_status_string(int, const char **text) { return *text = "the null rocm_smi has no sensors", SUCCESS; }
}
