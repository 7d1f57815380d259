module linereader

go 1.19
