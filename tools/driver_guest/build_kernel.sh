#!/bin/sh
# usage: build_kernel.sh SUITE
# Writes vmlinuz, initramfs, release and disk/ for that suite's current kernel to the working directory.
set -eu
suite=$1

# The packages are only unpacked: installing them would build an initramfs for the host's disks.
mkdir -p /tmp/apt/partial
apt_options="-o Dir::State::Lists=/tmp/apt -o Dir::Cache=/tmp/apt"
apt-get $apt_options update --error-on=any
image_package=$(apt-cache $apt_options depends "linux-image-amd64/$suite" | awk '/Depends: linux-image-/ { print $2; exit }')
release=${image_package#linux-image-}
# Newer kernels are split into several packages, all named after the release.
split_packages=$(apt-cache $apt_options depends "$image_package" | awk '/Depends:/ { print $2 }' | grep -F -- "-$release" || true)
apt-get $apt_options download "$image_package" $split_packages
for package in *.deb; do
    dpkg-deb --extract "$package" unpacked
done
echo "$release" > release
cp "$(find unpacked -type f -name 'vmlinuz*')" vmlinuz

mkdir -p disk/firmware
mv unpacked/usr/lib/modules disk/
cp -a /usr/lib/firmware/amdgpu disk/firmware/
ln -s . disk/lib
# Decompressing amdgpu takes 20 s under emulation.
find disk/modules -name amdgpu.ko.xz -exec unxz {} +
depmod --basedir disk "$release"

# The first disk is the root file system, and the second has the contents of disk/.
mkdir -p initramfs.d/dev initramfs.d/kernel initramfs.d/root
cp /usr/bin/busybox initramfs.d/
modules=$(modprobe --dirname disk --set-version "$release" --all --show-depends virtio_blk ext4)
{
    echo '#!/busybox sh'
    echo 'set -e'
    for module in $(echo "$modules" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
        name=$(basename "$module" .xz)
        xzcat "$module" > "initramfs.d/$name"
        # A module for a CPU feature, such as crc32c-intel, may refuse to load.
        echo "/busybox insmod /$name || true"
    done
    cat <<'END'
/busybox mount -t devtmpfs none /dev
/busybox mount -t ext4 -o noatime,noinit_itable /dev/vda /root
/busybox mount -t ext4 -o ro /dev/vdb /kernel
for name in modules firmware; do
    /busybox mkdir -p /root/usr/lib/$name
    /busybox mount -o bind /kernel/$name /root/usr/lib/$name
done
exec /busybox switch_root /root /sbin/init
END
} > initramfs.d/init
chmod +x initramfs.d/init
(cd initramfs.d && find . | busybox cpio -o -H newc) > initramfs
rm -r ./*.deb unpacked initramfs.d
