"""AMD GPUs, through amdsmi or the files of the amdgpu driver. docs/amd.md says what is read and what is not."""
