# The code of an installed disk's first sector. It starts the boot sector of the slot with the higher
# generation, or else hands back to the BIOS. It travels in the boot sector, where it is never run.

.set HOME, 0x600                        # it moves here, out of the boot sector's way
.set SLOTS, HOME + {record_offset} + 8

.section .boot, "awx"
.code16
.org {selector_offset}
selector:
    xor %ax, %ax
    mov %ax, %ds
    mov %ax, %es
    mov %ax, %ss
    mov $0x7c00, %esp
    cld
    mov %sp, %si
    mov $HOME, %di
    mov $512, %cx
    rep movsb
    ljmp $0, $1f - selector + HOME
1:  sti
    xor %ebp, %ebp                      # the highest generation, whose slot is in %edi
    mov SLOTS, %eax
    call consider_slot
    mov SLOTS + 4, %eax
    call consider_slot
    test %ebp, %ebp
    jz 2f
    lea {content_offset} / 512(%edi), %eax
    mov $4, %cx
    call read_sectors
    jc 2f
    ljmp $0, $0x7c00
2:  int $0x18
3:  hlt
    jmp 3b

consider_slot:
    mov $1, %cx
    call read_sectors
    jc 1f
    cmpl ${signature_low}, 0x7c00
    jne 1f
    cmpl ${signature_high}, 0x7c04
    jne 1f
    cmp %ebp, 0x7c08
    jbe 1f
    mov 0x7c08, %ebp
    mov %eax, %edi
1:  ret

# Reads %cx sectors from %eax of the drive in %dl to 0x7c00.
read_sectors:
    pushal
    pushl $0
    pushl %eax
    pushl $0x7c00
    pushw %cx
    pushw $16
    mov %sp, %si
    mov $0x42, %ah
    int $0x13
    lea 16(%esp), %esp                  # keeps the carry
    popal
    ret

.org selector + {record_offset}
.code64
.text
