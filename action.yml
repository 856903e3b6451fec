name: Set up urcm
description: Run RDMA programs and their tests without RDMA hardware, a kernel module or root
inputs:
  tarball:
    description: >-
      The path or URL of a binary tarball. By default the action takes the one of its own release,
      or builds from source if there is none.
    required: false
    default: ''
runs:
  using: composite
  steps:
    - shell: bash
      env:
        TARBALL: ${{ inputs.tarball }}
        RELEASE_URL: ${{ github.server_url }}/${{ github.action_repository }}/releases/download/${{ github.action_ref }}
      run: '"$GITHUB_ACTION_PATH/packaging/setup" "$RUNNER_TEMP/urcm" "$TARBALL"'
